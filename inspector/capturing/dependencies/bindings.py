"""Where the user's names lead now, compared with where they led at the capture."""

import collections
from collections.abc import Callable, Iterable

from ...integrations.values import Array, is_from_pool
from ...model.addresses import AddressRange, AddressSet
from ...model.facts import BufferState
from ...model.nodes import READ
from ...model.roles import Role
from ...variables.scan import Path, Scan
from ...variables.scope import Variables
from ..memory.evidence import Evidence
from ..memory.pointers import containing
from .tracked import TrackedBuffer


class Bindings:
    """The variables that led to a graph's buffers. `entries`, and the `states` that it fills in, are by buffer."""

    def __init__(self, entries: dict[int, TrackedBuffer], evidence: Evidence) -> None:
        self._entries, self._usage = entries, evidence.usage
        self._arrays_then = evidence.arrays_afterwards
        self._ranges_then = {array.range for scan in (evidence.before, evidence.after) for _, array in scan.arrays}
        self.scratch = _scratch_among(entries, evidence)
        # For each name, the id of its value and the cell that gave it that.
        self._bound: dict[str, tuple[int, str | None]] = {}
        self._kept: dict[int, set[str]] = {}
        self._kept_through_a_replay: dict[int, set[str]] = {}
        # The same for the containers of the code around a replay: by buffer, container and part, how many items.
        self._items: dict[tuple[int, Path, AddressRange], int] = {}
        self._items_through_a_replay = self._items

    def note(self, variables: Variables, cell: str | None) -> None:
        """Called after each notebook cell, so that a finding can say which one rebound a name."""
        variables = variables.current()
        for name in self._usage.reads:
            identity = id(variables.get(name))
            if name not in self._bound or self._bound[name][0] != identity:
                self._bound[name] = (identity, cell)

    def _is_new(self, path: Path, array: Array) -> bool:
        return (path, array.address) not in self._arrays_then

    def find_reused_addresses(self, states: dict[int, BufferState], now: Scan, watched: dict[int, list[int]]) -> None:
        """Arrays made since the capture that sit at the `watched` addresses, where the graph still points."""
        addresses = sorted({address for each in watched.values() for address in each})
        tenants = containing(addresses, ((each[1].range, each) for each in now.arrays if self._is_new(*each)))
        for index, pointers in watched.items():
            for address in pointers:
                for path, array in tenants.get(address, ()):
                    if states[index].freed or not self._is_view(array, self._entries[index], address):
                        states[index].taken_by.setdefault(path.name, array.range)

    def _is_view(self, array: Array, entry: TrackedBuffer, address: int) -> bool:
        """A new view of what was there all along takes nothing from anyone."""
        if array.owner is None or array.range in self._ranges_then:
            return True
        # CuPy's pool hands out whole allocations too; from anywhere else, one is the same buffer under a new name.
        if entry.allocation and array.range == entry.allocation.range and not is_from_pool(array.owner):
            return True
        return entry.buffer.is_named and address == entry.buffer.address and array.nbytes == entry.buffer.nbytes

    def compare(
        self,
        states: dict[int, BufferState],
        now: Scan,
        changed_by_cell: set[str | None],
        name_of: Callable[[Path, Scan], str],
    ) -> None:
        found = {path: array.address for path, array in (*now.addresses, *now.arrays)}
        trained = {path.holder for path, value in now.plain.items() if value is True and path.role is Role.TRAINABLE}
        addresses = sorted({entry.address for entry in self._entries.values()})
        covered = containing(addresses, ((array.range, (path, array)) for path, array in now.arrays))
        for index, entry in self._entries.items():
            state, holders, then = states[index], covered.get(entry.address, []), entry.buffer.address
            read_as = [] if holders and index in self.scratch else entry.read_as
            for path in self._usage.names_to_follow(read_as, is_still_named=bool(holders)):
                is_number = entry.buffer.dtype and path not in found and type(now.plain.get(path)) in (int, float)
                if (is_number or found.get(path, then) != then) and path.name not in changed_by_cell:
                    state.rebound[name := name_of(path, now)] = self._bound.get(path.root, (0, None))[1]
                    state.package = next(iter(_packages(now.kinds.get(path, object))), "")
                    state.is_trained = path in trained
                    state.now_numbers.update([name] if is_number else [])
            for path in () if holders else entry.left_as:
                if found.get(path, then) != then or _is_cleared(path, now):
                    state.abandoned.append(name_of(path, now))
                    state.is_gradient |= path.role is Role.GRADIENT
            state.is_nameless = not holders
            state.only_held_by_inspector = not holders and any(hold.is_only_reference for hold in entry.holds)
            new = [(path, array) for path, array in holders if self._is_new(path, array)]
            # Two different parts of one buffer are not the same result twice.
            spans = collections.Counter(array.range for _, array in new)
            repeated = [path for path, array in new if spans[array.range] > 1 or _overlaps_another(array, spans)]
            state.collected_as = _collected(repeated, self._kept_through_a_replay.get(index, set()))
            self._kept[index] = {path.name for path, array in new if array.range == entry.buffer.range}

    def find_collected_by_callers(self, states: dict[int, BufferState], scans: Iterable[Scan]) -> None:
        """A container of theirs counts only if it holds an output from before the last replay, and again since."""
        outputs = {index: each.buffer.range for index, each in self._entries.items() if each.is_device_output}
        names: dict[tuple[int, Path, AddressRange], dict[str, None]] = {}
        for path, array in (each for scan in scans for each in scan.arrays):
            if (container := _container_of(path)) and array.owner is not None:
                for index in (index for index, span in outputs.items() if span.holds(array.address)):
                    names.setdefault((index, container, array.range), {})[path.name] = None
        self._items = {key: len(each) for key, each in names.items()}
        for key, each in names.items():
            if 0 < self._items_through_a_replay.get(key, 0) < len(each):
                states[key[0]].collected_as = states[key[0]].collected_as or list(each)

    def note_replay(self) -> None:
        """The new names that outputs had at the last comparison are about to get another value."""
        self._kept_through_a_replay, self._items_through_a_replay = dict(self._kept), self._items


def _packages(kind: type) -> list[str]:
    """That of its most basic class comes first, since the user's own may be a subclass."""
    return [str(each.__module__).partition(".")[0] for each in kind.__mro__[-2::-1] if each.__module__ != "typing"]


def _scratch_among(entries: dict[int, TrackedBuffer], evidence: Evidence) -> set[int]:
    """Those that the graph fills for its own use. While the program keeps one, its name may move on to a larger one."""
    seen = evidence.seen
    if not seen.overwritten:
        return set()
    given = AddressSet(seen.inputs.keys() - seen.overwritten)
    read = (array.range for each in seen.operations for array, mode in each.arrays if mode == READ)
    used = AddressSet(seen.overwritten.intersection(read))
    spans = {index: each.buffer.range for index, each in entries.items()}
    return {index for index, span in spans.items() if used.overlaps(*span) and not given.overlaps(*span)}


def _overlaps_another(array: Array, spans: Iterable[AddressRange]) -> bool:
    return array.strides is None and any(span != array.range and span.address == array.address for span in spans)


def _is_cleared(path: Path, now: Scan) -> bool:
    """A gradient that is None is not listed."""
    return now.plain.get(path, 0) is None or (path.role is Role.GRADIENT and path.holder in now.kinds)


def _container_of(path: Path) -> Path | None:
    """The outermost one on the way."""
    items = (index for index, step in enumerate(path.steps) if step.text.startswith("["))
    return next((Path(path.root, path.steps[:index]) for index in items), None)


def _collected(paths: list[Path], earlier: set[str]) -> list[str]:
    """The paths that stand for one buffer more than once in a container, or else since different replays."""
    by_container: dict[Path, list[str]] = {}
    for path in paths:
        if container := _container_of(path):
            by_container.setdefault(container, []).append(path.name)
    variables = [path.name for path in paths if not path.steps]
    across_replays = variables if earlier & {*variables} and {*variables} - earlier else []
    return next((names for names in by_container.values() if len(names) > 1), across_replays)
