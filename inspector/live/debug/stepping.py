"""Run a graph one node at a time."""

import bisect
import functools
from typing import NamedTuple

from ...analysis.ordering import launch_order
from ...driver import memory, single, streams
from ...errors import InspectorError
from ...frameworks.values import Array
from ...model.mentions import describe_nodes
from ...model.nodes import KINDS, Node
from .. import resources
from .bench import Bench, Work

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


def obstacle(bench: Bench) -> str | None:
    """Why the graph's nodes cannot be run one by one, if they cannot."""
    for number, node in enumerate(bench.snapshot.nodes):
        is_runnable = node["kind"] in (*single.RUNNABLE_KINDS, *_NOTHING_TO_RUN, "mem_alloc")
        if not is_runnable or (node["kind"] == "kernel" and node.get("args") is None):
            why = _WHY_NOT.get(node["kind"], f"a {KINDS[node['kind']]} cannot be copied out of its graph")
            return f"This graph cannot run node by node, because of {describe_nodes(bench.snapshot, [number])}: {why}."
    return None if bench.snapshot.nodes else "This graph has no nodes to run."


class Stepper:
    """One pass through the graph. Its allocations exist only in a whole launch, so plain memory stands in."""

    def __init__(self, bench: Bench) -> None:
        if reason := obstacle(bench):
            raise InspectorError(reason)
        self._bench = bench
        self.order = launch_order(bench.snapshot)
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

    def run_next(self, events: tuple[streams.Event, ...] = ()) -> Work[bool]:
        """True if the node did any work. `events` are recorded on either side of it."""
        bench, number, launcher = self._bench, self.order[self.count], self._bench.launcher
        node = bench.snapshot.nodes[number]
        bench.progress.doing = f"node {self.count + 1:,} of {len(self.order):,}"
        with bench.on_device(number):
            if not self.count:
                self._advance_generators()
            self.count += 1
            if node["kind"] not in single.RUNNABLE_KINDS:
                self._keep_allocations(node)
                return False
            executable = single.instantiate_alone(node, launcher.context, self.relocate)
            try:
                for event in events[:1]:
                    executable.upload(launcher.stream)
                    event.record(launcher.stream)
                executable.launch(launcher.stream)
                for event in events[1:]:
                    event.record(launcher.stream)
            finally:
                executable.destroy()
        yield 0
        yield from bench.wait(number)
        return True

    def _advance_generators(self) -> None:
        placement = self._bench.launcher.recording.placement
        with placement.libraries_on(self._bench.launcher.stream):
            for session in placement.sessions:
                session.before_launch()

    def _keep_allocations(self, node: Node) -> None:
        if node["kind"] in ("mem_alloc", "mem_free"):
            index = bisect.bisect_left(self._stand_ins, node["address"], key=lambda each: each[0])
            if index < len(self._stand_ins) and self._stand_ins[index][0] == node["address"]:
                memory.free(self._stand_ins.pop(index)[2])
            if node["kind"] == "mem_alloc":
                self._stand_ins.insert(index, (node["address"], node["nbytes"], memory.allocate(node["nbytes"])))

    def release(self) -> None:
        launcher = self._bench.launcher
        for _, _, stand_in in self._stand_ins:
            resources.release_later(launcher.context, launcher.stream, functools.partial(memory.free, stand_in))
        self._stand_ins = []
