"""Run a graph one node at a time, also through the branches and loops of its conditional nodes."""

import bisect
import functools
from collections import Counter
from typing import NamedTuple

from ..analysis.conditions import Conditions
from ..analysis.ordering import launch_order
from ..analysis.siblings import siblings
from ..capturing import releases
from ..driver import memory, single_node, streams
from ..errors import InspectorError
from ..integrations.values import Array
from ..model.mentions import describe_nodes
from ..model.nodes import KINDS, Node, is_device_updatable, is_unread
from . import all_ranks
from .target import DebugTarget, Sliced

_NOTHING_TO_RUN = ("empty", "child_graph", "mem_free", "mem_alloc")
_MOST_BLIND_PASSES = 100
_WHY_NOT = {
    "conditional": "CUDA does not tell its condition, which is known only where torch or Warp sets it",
    "kernel": "its arguments could not be read",
}


class Position(NamedTuple):
    """The nodes that have run, in order and with repeats for loops, and the next node, which is None at the end."""

    done: list[int]
    next: int | None

    def __repr__(self) -> str:
        return f"Ran node {self.done[-1]}; " + (
            "that was the last." if self.next is None else f"node {self.next} is next."
        )


def obstacle(target: DebugTarget) -> str | None:
    """Return the reason why the graph cannot run node by node, or None if it can."""
    decidable = Conditions(target.snapshot).of
    for number, node in enumerate(target.snapshot.nodes):
        is_runnable = node["kind"] in (*single_node.RUNNABLE_KINDS, *_NOTHING_TO_RUN) or number in decidable
        if not is_runnable or is_unread(node) or is_device_updatable(node):
            why = _WHY_NOT.get(node["kind"], f"a {KINDS[node['kind']]} cannot be copied out of its graph")
            why = "another kernel may change its arguments on the device" if is_device_updatable(node) else why
            return f"This graph cannot run node by node, because of {describe_nodes(target.snapshot, [number])}: {why}."
    return None if target.snapshot.nodes else "This graph has no nodes to run."


class Stepper:
    """A pass through a graph, in which each node is launched as a graph of its own.

    Allocation nodes work only in a full launch, so plain memory stands in.
    """

    def __init__(self, target: DebugTarget) -> None:
        if reason := obstacle(target):
            raise InspectorError(reason)
        self._target = target
        self.done: list[int] = []
        self._levels = siblings(target.snapshot, launch_order(target.snapshot))
        # This is a stack, with the next node on top. A node's children are pushed when it runs.
        self._pending = self._levels[None][::-1]
        self._conditions = Conditions(target.snapshot)
        self._values: dict[int, bool] = {}
        self._passes: Counter[int] = Counter()
        # Each entry has an allocation's start, size and stand-in address. The list is sorted by start.
        self._stand_ins: list[tuple[int, int, int]] = []

    @property
    def position(self) -> Position:
        return Position(self.done[:], self.next)

    @property
    def next(self) -> int | None:
        return self._pending[-1] if self._pending else None

    def may_reach(self, number: int) -> bool:
        """Tell whether the node can still run in this pass."""
        holder: int | None = number
        while holder is not None and holder not in self._pending:
            holder = self._target.snapshot.nodes[holder]["parent"]
        return holder is not None

    def run_to(self, number: int) -> Sliced[None]:
        """Run until the node has run, or a condition has ruled it out."""
        while self._pending:
            yield from self.run_next()
            if self.done[-1] == number or (self.done[-1] in self._conditions.of and not self.may_reach(number)):
                return

    def relocate(self, address: int) -> int:
        index = bisect.bisect_right(self._stand_ins, address, key=lambda entry: entry[0]) - 1
        start, nbytes, stand_in = self._stand_ins[index] if index >= 0 else (0, 0, 0)
        return address - start + stand_in if address < start + nbytes else address

    def relocated(self, array: Array) -> Array:
        return array._replace(address=self.relocate(array.address))

    def run_next(self, events: tuple[streams.TimedEvent, ...] = ()) -> Sliced[bool]:
        """Run the next node, and return whether it launched any work. `events` are recorded before and after it."""
        target, number = self._target, self._pending[-1]
        node = target.snapshot.nodes[number]
        target.progress.doing = f"node {number + 1:,} of {len(target.snapshot.nodes):,}"
        if not any(collective.route for collective in node.get("collectives", ())):
            # Another rank may have stopped at a NaN of its own.
            yield from all_ranks.wait_for_ranks("Running node by node", [node])
        with target.on_device(number):
            if not self.done:
                target.prepare_launch()
            self.done.append(self._pending.pop())
            if setter := self._conditions.setters.get(number):
                # A condition handle belongs to the whole graph, so its setter cannot run alone. Evaluate it here.
                is_set = any(target.read(self.relocated(Array(setter.address, setter.nbytes))))
                self._values |= {handle: is_set != is_negated for handle, is_negated in setter.conditions.items()}
                return False
            if node.get("disabled"):
                return False
            if node["kind"] not in single_node.RUNNABLE_KINDS:
                self._keep_allocations(node)
                self._pending += reversed(self._entered(number))
                return False
            executable = single_node.instantiate_alone(node, target.context, self.relocate)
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

    def _entered(self, number: int) -> list[int]:
        """Return the nodes to run after a parent node: its children or its taken branch, and a loop itself again."""
        nodes, inside = self._target.snapshot.nodes, self._levels.get(number, [])
        if nodes[number]["kind"] != "conditional":
            return inside
        is_true = self._values[self._conditions.of[number]]
        if nodes[number]["condition"] == "while":
            self._passes[number] = self._passes[number] + 1 if is_true else 0
            if self._passes[number] == _MOST_BLIND_PASSES and (uncomputed := self._target.uncomputed()):
                self._pending += [number, *reversed(inside)]
                raise InspectorError(
                    f"This loop may never end, since the emulated device computes nothing for {uncomputed.mention}."
                )
            return [*inside, number] if is_true else []
        return [child for child in inside if (nodes[child]["branch"] == "then") == is_true]

    def _keep_allocations(self, node: Node) -> None:
        if node["kind"] in ("mem_alloc", "mem_free") and (address := node["address"]):
            index = bisect.bisect_left(self._stand_ins, address, key=lambda entry: entry[0])
            if index < len(self._stand_ins) and self._stand_ins[index][0] == address:
                memory.free(self._stand_ins.pop(index)[2])
            if nbytes := node.get("nbytes"):
                self._stand_ins.insert(index, (address, nbytes, memory.allocate(nbytes)))

    def release(self) -> None:
        target = self._target
        for _, _, stand_in in self._stand_ins:
            releases.release_later(target.context, target.stream, functools.partial(memory.free, stand_in))
        self._stand_ins = []
