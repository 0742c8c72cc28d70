"""Follow an attribute in which the captured code left a value, once other code has reassigned it.

A policy may keep its latest mean in `self.mean` only for its own next method. The reassignment is then harmless, unless
the program reads the attribute after a replay and so expects the replay's value.
"""

import weakref

from ..graphs.checker import Checker
from ..integrations import COUNTED_LIBRARIES
from ..integrations.values import Array
from ..model.events import OutputValue
from ..variables.reads.log import Read
from ..variables.scan import describe, package_of
from .hub import Hub


class ReassignedOutputs:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        # The guards that led to each new array at a replay, with their graphs' numbers, by the array's owner.
        self._guards: weakref.WeakKeyDictionary[object, dict[Read, int]] = weakref.WeakKeyDictionary()

    def follow(self, graph: int, guard: Read, array: Array) -> bool:
        """Have the reads of an attribute's present array reported. Tell whether they can be."""
        if array.on_host or package_of(array.owner) not in COUNTED_LIBRARIES:
            return False
        self._guards.setdefault(array.owner, {})[guard] = graph
        self._hub.memory.at_risk[False].add(array.range)
        return True

    def read(self, array: Array, value: OutputValue | None) -> None:
        """Report the graphs whose output an operator was meant to find. The array may be another graph's `value`."""
        if not self._guards or array.owner not in self._guards:
            return
        for guard, number in self._guards.pop(array.owner).items():
            history, now = self._hub.shadow.graphs.get(number), describe(guard.now())
            if not (history and history.last_replay and now and now.owner is array.owner):
                continue
            if value is None or value.producer.generation < history.generation:
                graph = self._hub.graphs[number]
                graph.dependencies.guarded.unread_outputs.discard(guard)
                self._hub.report(Checker(graph).faults(), graph, history.last_replay.origin.place)
