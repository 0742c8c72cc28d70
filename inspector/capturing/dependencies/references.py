"""Detect from reference counts that the program keeps a graph's output.

`results.append(y)` runs no operator, so nothing else shows it. The variables are searched only to get the names, and
only when the outputs have more references than ever before.
"""

import collections
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ...analysis.users import possible_writers
from ...model.addresses import AddressRange
from ...model.snapshot import Snapshot
from ...variables.owner_refs import OwnerRef
from ...variables.paths import MISSING, Path, weak_reference
from ...variables.scan import Scan, describe, follow
from ..memory.evidence import Evidence
from .tracked import TrackedBuffer


class OutputReferences:
    """The references to a graph's outputs. `collected` maps a buffer to the container items that all alias it."""

    def __init__(self, snapshot: Snapshot, entries: dict[int, TrackedBuffer], evidence: Evidence) -> None:
        self._then, variables = evidence.arrays_afterwards, evidence.variables.current()
        # Each output's buffer index and memory owner, by address. A library's own outputs have no names.
        self._outputs: dict[int, tuple[int, OwnerRef]] = {}
        self._objects: dict[int, tuple[int, Callable[[], Any]]] = {}
        latest = {buffer.address: index for index, buffer in enumerate(snapshot.buffers)}
        for array in (array for array in evidence.seen.survivors if array.address in latest):
            self._outputs[array.address] = latest[array.address], OwnerRef(array.owner, retain=False)
        for path, array in evidence.after.arrays:
            index = latest.get(array.address)
            if index in entries and array.owner is not None and possible_writers(snapshot, index):
                self._outputs[array.address] = index, OwnerRef(array.owner, retain=False)
                if (value := follow(variables, path)) is not MISSING and (reference := weak_reference(value)):
                    self._objects[id(value)] = array.address, reference
        self._spans = {index: snapshot.buffers[index].range for index, _ in self._outputs.values()}
        self.has_host_outputs = any(snapshot.buffers[index].space == "pinned" for index in self._spans)
        self._most: int | None = None
        self._latest = self.times_grown = 0
        self.collected: dict[int, list[str]] = {}
        self._counts: dict[tuple[int, str, AddressRange], int] = {}
        # The variables that are output objects, each with its address and the number of replays before it was seen.
        self._variables: dict[str, tuple[int, int]] = {}
        # The same for the attributes and items that were found before a replay, and for the last replay's variables.
        self._items: dict[Path, tuple[int, int]] = {}
        self._variables_at_replay = self._variables

    def count(self) -> tuple[bool, bool]:
        """Count the references before a replay. Return whether the count changed, and whether it is a new maximum."""
        count = sum(owner_ref.count_views() for _, owner_ref in self._outputs.values())
        count += sum(sys.getrefcount(found) for _, get in self._objects.values() if (found := get()) is not MISSING)
        has_changed = count != self._latest
        has_grown = self._most is not None and count > self._most
        self._latest = count
        self._most = max(count, self._most or 0)
        self.times_grown += has_grown
        return has_changed, has_grown

    def note_variables(self, namespaces: list[dict[str, Any]], replays: int, is_before_replay: bool = False) -> None:
        if not replays:
            self._learn_objects(namespaces)
        found = {
            name: self._objects[id(value)][0]
            for namespace in namespaces
            for name, value in list(namespace.items())
            if id(value) in self._objects and self._objects[id(value)][1]() is value
        }
        self._variables = {name: self._variables.get(name, (address, replays)) for name, address in found.items()}
        if is_before_replay:
            self._variables_at_replay = self._variables

    def learn(self, views: Iterable[tuple[object, int]]) -> None:
        """Count the references to these objects too. Each is a view of the output at the address beside it."""
        for view, address in views:
            if address in self._outputs and (reference := weak_reference(view)):
                self._objects.setdefault(id(view), (address, reference))

    def _learn_objects(self, namespaces: list[dict[str, Any]]) -> None:
        """Find the objects of outputs that the capturing function returned, which get a name only afterwards."""
        unnamed = self._outputs.keys() - {address for address, _ in self._objects.values()}
        if not unnamed:
            return
        values = [value for namespace in namespaces for value in list(namespace.values())]
        arrays = zip(values, map(describe, values), strict=True)
        self.learn((value, array.address) for value, array in arrays if array and array.address in unnamed)

    def holders_of(self, span: AddressRange) -> dict[Path, int]:
        """Return the names that got an output in `span` after a replay, with the replays before each was seen."""
        variables = {Path(name): seen for name, seen in (self._variables_at_replay | self._variables).items()}
        holders = (variables | self._items).items()
        return {path: since for path, (address, since) in holders if since and span.holds(address)}

    def find_collected(
        self, scans: Iterable[Scan], must_have_grown: bool = True, before_replay: int | None = None
    ) -> None:
        """Find containers that hold the same output several times. Different parts of one output do not count.

        `before_replay` is the number of replays so far, if another is about to overwrite what the containers hold.
        """
        owners = {
            id(owner_ref.owner): index for index, owner_ref in self._outputs.values() if owner_ref.owner is not None
        }
        groups: dict[tuple[int, str, AddressRange], dict[str, None]] = collections.defaultdict(dict)
        items = []
        for path, array in (named for scan in scans for named in scan.arrays):
            # One owner may have several outputs, and a NumPy view of a pinned tensor has an owner of its own.
            is_output = id(array.owner) in owners or array.on_host
            index = self._index_at(array.address, owners.get(id(array.owner))) if is_output else None
            if index is None or (path, array.address) in self._then:
                continue
            if path.steps:
                items.append((path, array.address))
            if pattern := _pattern_of(path):
                groups[index, pattern, array.range][path.name] = None
        if before_replay is not None:
            self._items = {path: self._items.get(path, (address, before_replay)) for path, address in items}
        earlier, self._counts = self._counts, {key: len(names) for key, names in groups.items()}
        for key, names in groups.items():
            # A table of names for one output is made once. A comprehension's list is seen only when it is complete.
            has_grown = len(names) > earlier[key] if key in earlier else 2 <= len(names) - 1 <= self.times_grown
            if has_grown or (len(names) > 1 and not must_have_grown):
                self.collected[key[0]] = list(names)
        held = {key[0] for key, names in groups.items() if len(names) > 1}
        self.collected = {index: names for index, names in self.collected.items() if index in held}

    def _index_at(self, address: int, default: int | None) -> int | None:
        if address in self._outputs:
            return self._outputs[address][0]
        return next((index for index, span in self._spans.items() if span.holds(address)), default)

    def bound_after_different_replays(self) -> dict[int, list[str]]:
        """Return, by buffer, the variables assigned to it after different replays.

        This serves when reads are unseen.
        """
        by_buffer: dict[int, dict[str, int]] = collections.defaultdict(dict)
        for name, (address, since) in self._variables.items():
            names = by_buffer[self._outputs[address][0]]
            if since:
                names[name] = since
        return {index: list(names) for index, names in by_buffer.items() if len(set(names.values())) > 1}


def _pattern_of(path: Path) -> str | None:
    """Return a path without its keys, which the items of one collection share. Return None if it has no key."""
    steps = ["[]" if step.text.startswith("[") else step.text for step in path.steps]
    return path.root + "".join(steps) if "[]" in steps else None
