"""The changes that have been made to a graph since its capture. `editing.py` makes them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..capturing.dependencies.tracked import TrackedBuffer
from ..integrations.values import Array
from ..model.nodes import Argument, Node


@dataclass(frozen=True, repr=False)
class Edit:
    """A change to some `nodes` of the executable, as `LiveGraph.edits` lists it."""

    description: str
    nodes: tuple[int, ...]

    def apply(self, number: int, node: Node) -> None:
        """To a copy of that node as it was captured."""

    def __repr__(self) -> str:
        return self.description


class Disabling(Edit):
    """Nodes that are switched off."""

    def apply(self, number: int, node: Node) -> None:
        node["disabled"] = True


class Patch(NamedTuple):
    """New bytes for a part of a kernel's argument."""

    argument: int
    offset: int
    data: bytes


@dataclass(frozen=True, repr=False)
class ValueChange(Edit):
    """A new `value` for an argument. A kernel has it in `patches`, by node; else `name` is a node's field."""

    name: str
    value: float
    patches: dict[int, Patch] = field(default_factory=dict)

    def apply(self, number: int, node: Node) -> None:
        if not self.patches:
            node[self.name] = self.value  # type: ignore[literal-required]
        elif patch := self.patches.get(number):
            _patch(node, patch)
        if self.patches and "operands" in node and node.get("operator", "").startswith("aten."):
            node["operands"] = {**node["operands"], self.name: repr(self.value)}


@dataclass(frozen=True, repr=False)
class Rebinding(Edit):
    """Each use of the `old` array goes to the `new` one. `buffers` has what then stands behind each buffer inside it.

    If it `follows_name`, the new array was the one that the name had.
    """

    old: Array
    new: Array
    follows_name: bool
    patches: dict[int, list[Patch]]
    buffers: dict[int, tuple[Array, TrackedBuffer]]

    def moved(self, address: int) -> int:
        return address - self.old.address + self.new.address

    def apply(self, number: int, node: Node) -> None:
        for patch in self.patches.get(number, ()):
            _patch(node, patch)
        uses = []
        for use in node["uses"]:
            is_moved = use.buffer in self.buffers
            uses.append(use._replace(address=self.moved(use.address)) if is_moved else use)
            if is_moved and node["kind"] != "kernel":
                node["src" if use.access == "read" else "dst"] = self.moved(use.address)
        node["uses"] = tuple(uses)


def _patch(node: Node, patch: Patch) -> None:
    arguments = list(node["args"] or ())
    offset, data = arguments[patch.argument]
    arguments[patch.argument] = Argument(
        offset, data[: patch.offset] + patch.data + data[patch.offset + len(patch.data) :]
    )
    node["args"] = tuple(arguments)


class Edits:
    """`in_force` has the edits by what each one sets, so that a later one replaces an earlier one."""

    def __init__(self) -> None:
        self.in_force: dict[Hashable, Edit] = {}
        # For each change, what it was called and what was in force before it.
        self.history: list[tuple[Edit, dict[Hashable, Edit]]] = []
        # The nodes and buffers that have ever been changed, as they were captured.
        self.captured_nodes: dict[int, Node] = {}
        self.captured_buffers: dict[int, tuple[Array, TrackedBuffer]] = {}
        # The buffers that a watched program's own changes have brought in.
        self.added_buffers: set[int] = set()

    @property
    def rebindings(self) -> Iterator[Rebinding]:
        return (edit for edit in self.in_force.values() if isinstance(edit, Rebinding))

    @property
    def disabled(self) -> list[int]:
        return [number for edit in self.in_force.values() if isinstance(edit, Disabling) for number in edit.nodes]

    def relocated(self, array: Array) -> Array:
        """Where an array of the capture is now."""
        rebinding = next((edit for edit in self.rebindings if edit.old.range.holds(array.address)), None)
        return array._replace(address=rebinding.moved(array.address)) if rebinding else array
