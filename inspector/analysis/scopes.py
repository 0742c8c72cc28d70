"""Finds the scopes around each node: named ranges, a phase, the user's functions, and modules."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

from ..model.nodes import Node, module_path

T = TypeVar("T")
LABEL, PHASE, FUNCTION, MODULE = KINDS = ("label", "phase", "function", "module")
# These methods get no scope, because their module's name says more.
_METHODS = ("forward", "backward", "__call__")


class Grouping(NamedTuple):
    """A named range, phase, function call or module around some nodes. `called_at` tells two calls apart."""

    kind: str
    name: str
    called_at: str = ""
    is_inferred: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} (inferred)" if self.is_inferred else self.name


# A nest is the scopes of one kind around a node, outermost first.
Nest = tuple[Grouping, ...]
# A node has one nest for each of KINDS. How the kinds nest is not recorded, so the scope with more nodes is outer.
Nests = tuple[Nest, ...]


def nests_of(nodes: list[Node], with_modules: bool, inferred_phases: list[str]) -> list[Nests]:
    """Return each node's nests, or an empty list if no node is in any scope."""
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
    # A phase continues across nodes that have none, unless a label begins or ends among them.
    stretches = (list(run) for _, run in itertools.groupby(range(len(nodes)), labels.__getitem__))
    phases = [phase for run in stretches for phase in _bridged(phases[run[0] : run[-1] + 1], lambda _: True)]
    # A Triton kernel in the middle of a layer is in that layer, though no operator says so.
    modules = _bridged(modules, lambda at: "operator" not in nodes[at])
    return list(zip(labels, phases, functions, modules, strict=True))


def shared(one: tuple[T, ...], other: tuple[T, ...]) -> tuple[T, ...]:
    """Return the common prefix of two tuples."""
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
    """Fill each run of empty nests with the scopes that its two neighbours share."""
    runs = itertools.groupby(range(len(nests)), lambda at: nests[at] or may_be_gap(at))
    for is_gap, numbers in [(key is True, list(run)) for key, run in runs]:
        if is_gap and numbers[0] and numbers[-1] + 1 < len(nests):
            nests[numbers[0] : numbers[-1] + 1] = [shared(nests[numbers[0] - 1], nests[numbers[-1] + 1])] * len(numbers)
    return nests
