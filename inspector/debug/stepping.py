"""Run a graph one node at a time."""

import bisect
import functools
from typing import NamedTuple

from ..analysis.ordering import launch_order
from ..driver import memory, single, streams
from ..errors import InspectorError
from ..frameworks.values import Array
from ..model.mentions import describe_nodes
from ..model.nodes import KINDS, Node
from ..process import releases
from . import all_ranks
from .target import DebugTarget, Sliced

_NOTHING_TO_RUN = ("empty", "child_graph", "mem_free")
_WHY_NOT = {
    "conditional": "its condition is set by a kernel of the same launch, so neither can run alone",
    "kernel": "its arguments could not be read",
}


class Position(NamedTuple):
    """The nodes that have run, in order, and the one that is next; None at the end."""

    done: list[int]
    next: int | None

    def __repr__(self) -> str:
        return f"Ran node {self.done[-1]}; " + (
            "that was the last." if self.next is None else f"node {self.next} is next."
        )


def obstacle(target: DebugTarget) -> str | None:
    """Why the graph's nodes cannot be run one by one, if they cannot."""
    for number, node in enumerate(target.snapshot.nodes):
        is_runnable = node["kind"] in (*single.RUNNABLE_KINDS, *_NOTHING_TO_RUN, "mem_alloc")
        if not is_runnable or (node["kind"] == "kernel" and node.get("args") is None):
            why = _WHY_NOT.get(node["kind"], f"a {KINDS[node['kind']]} cannot be copied out of its graph")
            return f"This graph cannot run node by node, because of {describe_nodes(target.snapshot, [number])}: {why}."
    return None if target.snapshot.nodes else "This graph has no nodes to run."


class Stepper:
    """One pass through the graph. Its allocations exist only in a whole launch, so plain memory stands in."""

    def __init__(self, target: DebugTarget) -> None:
        if reason := obstacle(target):
            raise InspectorError(reason)
        self._target = target
        self.order = launch_order(target.snapshot)
        self.count = 0
        # The start, size and stand-in of each allocation, by start.
        self._stand_ins: list[tuple[int, int, int]] = []

    @property
    def position(self) -> Position:
        return Position(self.order[: self.count], self.next)

    @property
    def next(self) -> int | None:
        return self.order[self.count] if self.count < len(self.order) else None

    def relocate(self, address: int) -> int:
        index = bisect.bisect_right(self._stand_ins, address, key=lambda each: each[0]) - 1
        start, nbytes, stand_in = self._stand_ins[index] if index >= 0 else (0, 0, 0)
        return address - start + stand_in if address < start + nbytes else address

    def relocated(self, array: Array) -> Array:
        return array._replace(address=self.relocate(array.address))

    def run_next(self, events: tuple[streams.Event, ...] = ()) -> Sliced[bool]:
        """True if the node did any work. `events` are recorded on either side of it."""
        target, number = self._target, self.order[self.count]
        node = target.snapshot.nodes[number]
        target.progress.doing = f"node {self.count + 1:,} of {len(self.order):,}"
        if not any(each.route for each in node.get("collectives", ())):
            # Another rank may have stopped at a NaN of its own.
            yield from all_ranks.meet_for("Running node by node", [node])
        with target.on_device(number):
            if not self.count:
                target.prepare_launch()
            self.count += 1
            if node["kind"] not in single.RUNNABLE_KINDS:
                self._keep_allocations(node)
                return False
            executable = single.instantiate_alone(node, target.context, self.relocate)
            try:
                for event in events[:1]:
                    executable.upload(target.stream)
                    event.record(target.stream)
                executable.launch(target.stream)
                for event in events[1:]:
                    event.record(target.stream)
            finally:
                executable.destroy()
        yield 0
        yield from target.wait(number)
        return True

    def _keep_allocations(self, node: Node) -> None:
        if node["kind"] in ("mem_alloc", "mem_free") and (address := node["address"]):
            index = bisect.bisect_left(self._stand_ins, address, key=lambda each: each[0])
            if index < len(self._stand_ins) and self._stand_ins[index][0] == address:
                memory.free(self._stand_ins.pop(index)[2])
            if nbytes := node.get("nbytes"):
                self._stand_ins.insert(index, (address, nbytes, memory.allocate(nbytes)))

    def release(self) -> None:
        target = self._target
        for _, _, stand_in in self._stand_ins:
            releases.release_later(target.context, target.stream, functools.partial(memory.free, stand_in))
        self._stand_ins = []
