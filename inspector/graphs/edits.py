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
        """Apply this edit to `node`, which is a copy of the captured node with that number."""

    def __repr__(self) -> str:
        return self.description


class Disabling(Edit):
    """An edit that disables nodes."""

    def apply(self, number: int, node: Node) -> None:
        node["disabled"] = True


class Patch(NamedTuple):
    """New bytes for a part of a kernel's argument."""

    argument: int
    offset: int
    data: bytes


@dataclass(frozen=True, repr=False)
class ValueChange(Edit):
    """A new `value` for an argument.

    For a kernel, `patches` has the new bytes by node. Otherwise `name` is a field of the memcpy or memset node.
    """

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
    """An edit that redirects every use of the `old` array to the `new` one.

    `buffers` has the new array and tracking state of each buffer inside it. `follows_name` is true if the variable held
    the new array when the edit was made.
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
    """A graph's edits. `in_force` is keyed by what an edit sets, so a later edit replaces an earlier one."""

    def __init__(self) -> None:
        self.in_force: dict[Hashable, Edit] = {}
        # The undo stack holds each change, with the edits that were in force before it.
        self.history: list[tuple[Edit, dict[Hashable, Edit]]] = []
        # Every node and buffer that has been edited keeps its captured form here.
        self.captured_nodes: dict[int, Node] = {}
        self.captured_buffers: dict[int, tuple[Array, TrackedBuffer]] = {}
        # A watched program's own node updates added these buffers.
        self.added_buffers: set[int] = set()

    @property
    def rebindings(self) -> Iterator[Rebinding]:
        return (edit for edit in self.in_force.values() if isinstance(edit, Rebinding))

    @property
    def disabled(self) -> list[int]:
        return [number for edit in self.in_force.values() if isinstance(edit, Disabling) for number in edit.nodes]

    def relocated(self, array: Array) -> Array:
        """Return a captured array at its current address, after any rebinding."""
        rebinding = next((edit for edit in self.rebindings if edit.old.range.holds(array.address)), None)
        return array._replace(address=rebinding.moved(array.address)) if rebinding else array
