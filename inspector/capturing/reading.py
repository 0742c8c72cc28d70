"""Collect what a capture's code reads and stores, and make the scans that name its memory from that."""

from dataclasses import dataclass, field
from typing import Any

from ..integrations.observations import Observations
from ..integrations.values import Array
from ..model.findings import Gap
from ..variables.owner_refs import OwnerRef
from ..variables.paths import MISSING, Path, follow_steps
from ..variables.reads.log import ExprValue, Read, ValueKind
from ..variables.reads.tracker import MOST_STATEMENTS, ReadTracker
from ..variables.scan import MOST_ITEMS, Scan, Scanner, address_of, holds_device_array
from ..variables.scope import Scope
from ..variables.usage import VariableUsage
from .draws import HostDraws


@dataclass
class Reads:
    """The values that the code read. `relevant` has those that can affect the GPU's work."""

    relevant: list[Read] = field(default_factory=list)
    all: list[Read] = field(default_factory=list)
    # The scope's line of the last store to each path, and of each list that gained an array.
    store_lines: dict[Path, int | None] = field(default_factory=dict)
    collecting: dict[Path, int | None] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)


class ReadCollector:
    """A collector that adds the code's reads to `before` and `usage`, at a cost proportional to the code that runs."""

    def __init__(self, scope: Scope, usage: VariableUsage, before: Scan, seen: Observations) -> None:
        self._scope, self._usage, self._before, self._seen = scope, usage, before, seen
        self.tracker = ReadTracker(scope, self._on_read)
        self._scanner = Scanner(scope.variables.namespace.get("__name__"))
        self._scanner.stays_with_libraries = True
        # The reads whose whole contents a library may reach.
        self._whole: dict[Read, None] = {}
        self._scanned: set[Path] = set()
        self.draws: HostDraws | None = None
        self._allocated: set[int] = set()
        self._allocations_seen = 0

    def _on_read(self, read: Read, value: Any, is_whole: bool) -> None:
        self._allocated.update(made.array.address for made in self._seen.allocations[self._allocations_seen :])
        self._allocations_seen = len(self._seen.allocations)
        if read.kind is ValueKind.ARRAY and (
            read.then in self._allocated or (read.root.is_nameless and not read.path.steps)
        ):
            return
        scanner = self._scanner
        counts = len(scanner.found.arrays), len(scanner.found.addresses)
        if is_whole or read.kind is ValueKind.ARRAY:
            # The scan of a module has already covered its children.
            if not (is_whole and read.path.steps and read.path.holder in self._scanned):
                scanner.visit_all([(read.path, value)])
            self._whole[read] = None
            self._scanned.add(read.path)
        else:
            scanner.note(read.path, value)
        scanner.release()
        while scanner.found.generators and self.draws:
            self.draws.add(scanner.found.generators.pop())
        # An array that the code drops during the capture must be freed as it would be unobserved.
        scanner.found.code_owners.clear()
        for found, first in zip((scanner.found.arrays, scanner.found.addresses), counts, strict=True):
            found[first:] = [(path, _held_weakly(array)) for path, array in found[first:]]

    def end(self) -> None:
        self.tracker.handle(self.tracker.finish)
        self.tracker.handle(self._read_unnamed_parameters)
        self.tracker.log.close()
        found = self._scanner.found
        if self._seen.may_hold:
            found.arrays = [(path, a._replace(owner=a.owner and a.owner.owner)) for path, a in found.arrays]  # type: ignore[attr-defined]
        self._before.add_missing(found)
        del self._scanner
        self._seen.failure = self._seen.failure or self.tracker.failure

    def _read_unnamed_parameters(self) -> None:
        """Reach parameters through their optimiser if the code never mentions their model."""
        named = {array.address for scan in (self._before, self._scanner.found) for _, array in scan.arrays}
        for read in list(self._whole):
            for step in self._seen.parameters.get(read.value_id, ()):
                parameter = follow_steps(optimizer := read.now(), [step])
                if (address := address_of(parameter)) and address not in named:
                    named.add(address)
                    self.tracker.log.part(ExprValue(optimizer, read), step, step.text, parameter, [])

    def scan_afterwards(self, extra: dict[str, object]) -> Scan:
        """Scan the current values of the paths that the code read or stored to."""
        tracker, usage = self.tracker, self._usage
        after = Scanner(self._scope.variables.namespace.get("__name__"))
        for code in tracker.codes:
            usage.add_call(code)
        for read in tracker.log.reads:
            usage.reads.setdefault(read.root.name, None)
            usage.words.update(step.word for step in read.path.steps[-1:] if step.word)
            is_skipped = (
                read in self._whole
                or read.kind is ValueKind.FUNCTION
                or (read.root.is_nameless and not read.path.steps)
            )
            if not is_skipped and (value := read.now()) is not MISSING:
                after.note(read.path, value)
        for path in (path for path in tracker.stored if not path.steps):
            usage.assigns.setdefault(path.root, None)
        after.stays_with_libraries = True
        after.visit_all((read.path, read.now()) for read in self._whole)
        after.stays_with_libraries = False
        after.visit_all((path, now()) for path, now in tracker.stored.items())
        for read, (length, _) in tracker.appended.items():
            after.visit_items(read.path, read.now(), length)
        after.visit_all((Path(name), value) for name, value in extra.items())
        found = Scan()
        found.add_missing(after.found)
        return found

    def slice(self, used: set[Path]) -> Reads:
        """Select the relevant reads. The `used` paths lead to the graph's memory, so they always count."""
        tracker = self.tracker
        relevant = tracker.relevant_reads([read for read in tracker.log.reads if read.path in used])
        found = Reads(relevant, tracker.log.reads, tracker.store_lines)
        for read, (length, line) in tracker.appended.items():
            if isinstance(items := read.now(), list) and holds_device_array(items[length:]):
                found.collecting[read.path] = line
        if tracker.is_cut_short:
            message = f"What the code read after its first {MOST_STATEMENTS:,} statements is not guarded."
            found.gaps.append(Gap(message, "skipped-check"))
        for read in tracker.log.cut_short:
            found.gaps.append(Gap(f"Only the first {MOST_ITEMS:,} items of `{read.path.name}` are guarded.", "limit"))
        return found


def _held_weakly(array: Array) -> Array:
    return array if array.owner is None else array._replace(owner=OwnerRef.on(array.owner, retain=False))
