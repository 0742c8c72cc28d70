"""Save the user's state around a debugging tool, and put it back whatever happens."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

import psutil

from .. import integrations
from ..analysis.users import possible_writers
from ..capturing.memory.address_space import AddressSpace
from ..capturing.operator_trace import OperatorTrace, tracing_eagerly, written_by
from ..capturing.program import Program
from ..driver import memory, waiting
from ..driver.api import CudaError
from ..driver.context import Context
from ..errors import InspectorError
from ..integrations.observations import Operation
from ..integrations.values import UNWRITTEN_BYTE, Array
from ..interrupts import deferred, interruptible
from ..model import wording
from ..model.addresses import AddressSet
from ..variables.checkpoints import contents
from ..variables.checkpoints.contents import ArrayCopy
from ..variables.checkpoints.reach import Reach
from ..variables.checkpoints.saved import Restoration, SavedState
from ..variables.scan import scan_variables
from .side_effects import FOLLOWED_FOR, StoppedError, run_guarded
from .target import DebugTarget, Sliced

_PATIENCE_SECONDS = 10
CGROUP = Path("/sys/fs/cgroup")
# For cgroup v2 and v1, these name the limit, the memory in use, and the part of that which is file cache.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)
# If the large arrays that the graph does not write exceed this in total, they are write-protected and not copied.
MOST_COPIED_BYTES = 1 << 30
_LARGE_BYTES = 1 << 20


class EagerRun(NamedTuple):
    """The return value and the operator trace of one eager run."""

    output: object
    trace: OperatorTrace


def available_bytes() -> int:
    """Return the free host memory, within the cgroup's limit in a container."""
    available = psutil.virtual_memory().available
    for limit, usage, cache in _CGROUP_FILES:
        with contextlib.suppress(OSError, ValueError, KeyError):
            statistics = dict(map(str.split, (CGROUP / limit).with_name("memory.stat").read_text().splitlines()))
            used = int((CGROUP / usage).read_text()) - int(statistics[cache])
            available = min(available, int((CGROUP / limit).read_text()) - used)
    return available


def _is_watched_code(target: DebugTarget) -> bool:
    return bool(target.graph.rerun and target.program and target.program.source is target.graph.snapshot.source)


def reach_of(target: DebugTarget) -> Reach:
    """Return the objects that a rerun can change. For a graph with no code, those are only random generators."""
    if target.program:
        whole = Reach.of(target.program)
        if whole.unrewindable and target.graph.rerun and _is_watched_code(target):
            # A server has many counters and queues that its captured code never touches. Count only those that it read;
            # a rerun that touches another is stopped.
            met = {whole.unrewindable_by_id.get(id(read.now())) for read in target.graph.rerun.objects_read}
            whole.unrewindable = {name: what for name, what in whole.unrewindable.items() if name in met}
        return whole
    reach = Reach()
    for generator in scan_variables(target.variables, ()).generators:
        reach.add("a generator among the variables", generator)
    reach.follow()
    return reach


class Checkpoint:
    """A copy of all that the graph or its cell can change. Inputs are copied too, since schemas can hide writes.

    A large model's weights would not fit, so those are left out, and an eager run that would write one is stopped.
    `copies` is how many copies of the written arrays the tool will need, so that it can be refused before it starts.
    """

    def __init__(self, target: DebugTarget, runs_cell: bool, copies: int = 1) -> None:
        self._target, self._launches = target, target.graph.replays
        self.reach = reach_of(target)
        lasting = {index: array for index, array in target.dependencies.lasting_arrays().items() if array.nbytes}
        with target.on_device(), target.reading_together():
            found = [ArrayCopy(target.snapshot.buffers[index].name, array) for index, array in lasting.items()]
            # Another graph's results may lie in this one's scratch memory.
            pools = AddressSpace().ranges_of(target.graph.owner.pools if target.graph.owner else ())
            shared = [ArrayCopy("the graph's pool", Array(*span)) for span in pools]
            # Where several names share memory the last one wins, so put the shortest last.
            found += [*shared, *_behind_addresses(self.reach), *reversed([*contents.arrays_in(self.reach)])]
            distinct = {copy.array.range: copy for copy in found}
            arrays = {
                span: copy for span, copy in distinct.items() if copy.array.on_host or memory.is_reachable(span.address)
            }
            distinct_here = set(arrays)
            written = [array.range for index, array in lasting.items() if possible_writers(target.snapshot, index)]
            written += pools
            changing = AddressSet(written)
            constant = [span for span in arrays if span.nbytes >= _LARGE_BYTES and not changing.overlaps(*span)]
            constant = [span for span in constant if not arrays[span].array.on_host]
            is_too_much = sum(span.nbytes for span in constant) > min(MOST_COPIED_BYTES, available_bytes() // 4)
            self._protected = {span: arrays.pop(span).name for span in constant if is_too_much}
            refuse_unless_it_fits(sum(span.nbytes * (copies if changing.overlaps(*span) else 1) for span in arrays))
            unsaved = dict(self.reach.unrewindable) if runs_cell else {}
            elsewhere = (copy for copy in found if copy.source is not None and copy.array.range not in distinct_here)
            unsaved |= {copy.name: "it is on another device" for copy in elsewhere}
            self._saved = SavedState(
                self.reach, arrays.values(), unsaved, target.read, target.write, written, target.reading_together
            )
        self.copies = list(self._saved.arrays.values())
        self.contents = {span: copy.data for span, copy in self._saved.arrays.items()}

    @property
    def outcome(self) -> Restoration:
        return self._saved.outcome

    def guarded_run(self, program: Program) -> Callable[[], object]:
        """Return `program.run`, wrapped so that it stops before an irreversible side effect."""
        has_channels = any(issubclass(type(value), FOLLOWED_FOR) for value in self.reach.visited.values())
        is_strict = _is_watched_code(self._target)
        unrewindable = self.reach.unrewindable_by_id if is_strict else {}
        follows_code = has_channels or self._saved.is_shared or bool(unrewindable)
        return functools.partial(run_guarded, program, self._saved.own, follows_code, is_strict, unrewindable)

    def run_eagerly(
        self, program: Program, fill: int = UNWRITTEN_BYTE, on_operator: Callable[[Operation], None] | None = None
    ) -> Sliced[EagerRun]:
        """Run the code eagerly, with new memory filled with `fill`.

        `on_operator` is called after each operator's launch.
        """
        target = self._target

        def note(operation: Operation) -> None:
            self._saved.own.ranges += [array.range for array in written_by(operation)]
            if on_operator:
                on_operator(operation)

        # Defer Ctrl-C, so that the hooks are never left half installed.
        @deferred()
        def run() -> EagerRun:
            with contextlib.ExitStack() as hooks:
                for library in integrations.loaded():
                    hooks.enter_context(library.guarding_rerun(fill, self._protect if self._protected else None))
                trace = hooks.enter_context(tracing_eagerly(program, target.context.device, note))
                return EagerRun(interruptible(self.guarded_run(program)), trace)

        return cast(EagerRun, (yield from target.run_code(dataclasses.replace(program, run=run))))

    def is_protected(self, array: Array) -> bool:
        return any(span.overlaps(array.range) for span in self._protected)

    def _protect(self, array: Array) -> None:
        if name := next((name for span, name in self._protected.items() if span.overlaps(array.range)), None):
            raise StoppedError(
                f"Run eagerly, the code would write `{name}`, which the graph does not, so it was stopped."
            )

    @contextlib.contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        try:
            with restoring(self._saved, self._target.context, self._target.stream):
                yield
        finally:
            self._target.graph.replays = self._launches


@contextlib.contextmanager
def restoring(saved: SavedState, context: Context, stream: int) -> Iterator[None]:
    """Restore `saved` when the block ends, however it ends."""
    is_busy = False

    def wait() -> str | None:
        nonlocal is_busy
        try:
            is_busy = not waiting.wait_until_idle(context, stream, _PATIENCE_SECONDS)
        except CudaError:
            return "CUDA no longer works"
        return "the GPU is still busy" if is_busy else None

    with saved.running():
        try:
            with integrations.rerunning():
                yield
        finally:
            with context.current():
                saved.restore(wait)
            if is_busy:
                raise InspectorError("The GPU is still busy, so the arrays could not be put back as they were.")


def _behind_addresses(reach: Reach) -> Iterator[ArrayCopy]:
    """Yield the memory behind raw addresses: the rest of each one's allocation or caching-allocator block."""
    space, described = AddressSpace(), {copy.array.address for copy in contents.arrays_in(reach)}
    for name, address in reach.addresses:
        allocation = None if address in described else space.allocation_at(address)
        if allocation and (block := space.block_at(address, allocation)):
            yield ArrayCopy(name, Array(address, block.end - address))


def refuse_unless_it_fits(needed: int) -> None:
    if needed > 0.8 * (available := available_bytes()):
        raise InspectorError(
            f"Nothing ran: copies of the arrays would need {wording.size(needed)} of host memory, and "
            f"{wording.size(available)} is free. Try smaller inputs, or fewer replays."
        )
