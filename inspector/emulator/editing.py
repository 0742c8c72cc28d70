"""Apply new parameters to a node. An edit changes the values as on a GPU or is refused, and is never ignored."""

import logging
from typing import NoReturn

from .abi import Code
from .graphs import Graph, Node
from .handles import CallError, require
from .work import Kernel, Work

_log = logging.getLogger("cudagraph_inspector.emulator")


def replace_work(node: Node, job: Work) -> None:
    old = node.work
    require(job.type == old.type)
    job.context = old.context
    if isinstance(job, Kernel) and isinstance(old, Kernel):
        job.attributes = old.attributes
        # A kernel with a computation of its own uses the operands that were noted at its launch, and not its arguments.
        if old.computation and job.function is old.function and (old.part_of or job.arguments == old.arguments):
            job.computation = old.computation
        elif old.computation and not job.computation and job.function is old.function:
            _refuse(f"the stand-in for {old.computation.name} cannot follow new arguments")
    if part := old.part_of:
        job.part_of = part
        _revise_operator(node, job)
    node.work = job


def _revise_operator(node: Node, job: Work) -> None:
    assert job.part_of
    others = (other.work for other in node.graph.nodes if other is not node)
    parts = [(part, work) for work in (*others, job) if (part := work.part_of) and part.revise is job.part_of.revise]
    try:
        computation = job.part_of.revise([(part.captured, work) for part, work in parts])
    except NotImplementedError as error:
        _refuse(str(error))
    for part, work in parts:
        if part.computes and isinstance(work, Kernel):
            work.computation = computation


def refuse_partly_disabled_operators(graph: Graph) -> None:
    states: dict[object, bool] = {}
    for node in graph.nodes:
        if (part := node.work.part_of) and states.setdefault(part.revise, node.is_enabled) != node.is_enabled:
            _refuse("an operator computes as a whole, and only some of its nodes are disabled")


def _refuse(reason: str) -> NoReturn:
    _log.warning("The emulated device refuses this edit: %s. Try it on a GPU.", reason)
    raise CallError(Code.NOT_SUPPORTED)
