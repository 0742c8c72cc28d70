"""What each node is inside of: a phase, named ranges, the user's functions, and modules."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

from ..model.nodes import Node, module_path

T = TypeVar("T")
LABEL, PHASE, FUNCTION, MODULE = KINDS = ("label", "phase", "function", "module")
# A module's name says more than these.
_METHODS = ("forward", "backward", "__call__")


class Grouping(NamedTuple):
    """`called_at` tells two calls of one function apart."""

    kind: str
    name: str
    called_at: str = ""
    is_inferred: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} (inferred)" if self.is_inferred else self.name


# Outermost first.
Nest = tuple[Grouping, ...]
# One for each of KINDS. How they lie inside each other is not recorded; the scope with more nodes is the outer one.
Nests = tuple[Nest, ...]


def nests_of(nodes: list[Node], with_modules: bool, inferred_phases: list[str]) -> list[Nests]:
    """Nothing if no node is inside anything."""
    is_known = any(node.get("labels") or node.get("stack") or node.get("phase") or node.get("module") for node in nodes)
    if not (is_known or inferred_phases):
        return []
    phases: list[Nest] = [(Grouping(PHASE, name, is_inferred=True),) for name in inferred_phases]
    phases = phases or [_named(PHASE, node.get("phase") or "") for node in nodes]
    labels = [_named(LABEL, *node.get("labels") or ()) for node in nodes]
    functions = [_functions(node.get("stack") or ()) for node in nodes]
    modules = [_named(MODULE, *module_path(node.get("module") or "")) if with_modules else () for node in nodes]
    if len(set(phases) - {()}) < 2 and not with_modules:
        phases = [()] * len(nodes)
    if not any(itertools.chain(phases, labels, functions, modules)):
        return []
    # A phase goes on across nodes that have none, unless a label begins or ends among them.
    stretches = (list(run) for _, run in itertools.groupby(range(len(nodes)), labels.__getitem__))
    phases = [each for run in stretches for each in _bridged(phases[run[0] : run[-1] + 1], lambda _: True)]
    # A Triton kernel in the middle of a layer is in that layer, though no operator says so.
    modules = _bridged(modules, lambda at: "operator" not in nodes[at])
    return list(zip(labels, phases, functions, modules, strict=True))


def shared(one: tuple[T, ...], other: tuple[T, ...]) -> tuple[T, ...]:
    return cast(tuple[T, ...], os.path.commonprefix(cast(Sequence[list[str]], [one, other])))


@functools.lru_cache(maxsize=16384)
def _named(kind: str, *names: str) -> Nest:
    return tuple(Grouping(kind, name) for name in names if name)


@functools.lru_cache(maxsize=4096)
def _functions(stack: tuple[str, ...]) -> Nest:
    calls = ((place.rpartition(" in ")[2], caller) for caller, place in itertools.pairwise(("", *stack)))
    return tuple(
        Grouping(FUNCTION, f"{name}()", at) for name, at in calls if name.isidentifier() and name not in _METHODS
    )


def _bridged(nests: list[Nest], may_be_gap: Callable[[int], bool]) -> list[Nest]:
    """Each gap gets what the nests on both its sides share."""
    runs = itertools.groupby(range(len(nests)), lambda at: nests[at] or may_be_gap(at))
    for is_gap, numbers in [(key is True, list(run)) for key, run in runs]:
        if is_gap and numbers[0] and numbers[-1] + 1 < len(nests):
            nests[numbers[0] : numbers[-1] + 1] = [shared(nests[numbers[0] - 1], nests[numbers[-1] + 1])] * len(numbers)
    return nests
