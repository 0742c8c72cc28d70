"""Save the user's state around a debugging tool, and put it back whatever happens."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from .. import integrations
from ..analysis.users import possible_writers
from ..capturing.memory.address_space import AddressSpace
from ..driver import memory, waiting
from ..driver.api import CudaError
from ..driver.context import Context
from ..errors import InspectorError
from ..integrations.values import Array
from ..model import wording
from ..variables.checkpoints import contents
from ..variables.checkpoints.contents import ArrayCopy
from ..variables.checkpoints.reach import Reach
from ..variables.checkpoints.saved import Restoration, SavedState
from ..variables.scan import scan_variables
from .target import DebugTarget

_PATIENCE_SECONDS = 10


def available_bytes() -> int:
    with contextlib.suppress(OSError, TypeError):
        return 1024 * int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1])  # type: ignore[index]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 1 << 62


def reach_of(target: DebugTarget) -> Reach:
    """With no code to go by, the generators among the variables are all that a launch can move in Python."""
    if target.program:
        whole = Reach.of(target.program)
        if whole.unrewindable and target.graph.codes_run and target.program.source is target.graph.snapshot.source:
            # A server's other methods are full of counters and queues, which its captured code never meets.
            whole.unrewindable = Reach.of(target.program, {*target.graph.codes_run, *target.program.codes}).unrewindable
        return whole
    reach = Reach()
    for generator in scan_variables(target.variables, ()).generators:
        reach.add("a generator among the variables", generator)
    reach.follow()
    return reach


class Checkpoint:
    """All that the graph or its cell can change. No memory is taken to be only read, since schemas hide writes.

    `copies` is how many copies of the arrays the tool will need, to refuse in time.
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
            # Of several names for the same memory, the last here stays, which is the shortest.
            found += [*shared, *_behind_addresses(self.reach), *reversed([*contents.arrays_in(self.reach)])]
            distinct = {each.array.range: each for each in found}
            arrays = {
                span: each for span, each in distinct.items() if each.array.on_host or memory.is_reachable(span.address)
            }
            refuse_unless_it_fits(copies * sum(span.nbytes for span in arrays))
            written = [array.range for index, array in lasting.items() if possible_writers(target.snapshot, index)]
            written += pools
            unsaved = dict(self.reach.unrewindable) if runs_cell else {}
            elsewhere = (each for each in found if each.source is not None and each.array.range not in arrays)
            unsaved |= {each.name: "it is on another device" for each in elsewhere}
            access = target.read, target.write, written, target.reading_together
            self._saved = SavedState(self.reach, arrays.values(), unsaved, *access)
        self.copies = list(self._saved.arrays.values())
        self.contents = {span: copy.data for span, copy in self._saved.arrays.items()}

    @property
    def outcome(self) -> Restoration:
        return self._saved.outcome

    @contextlib.contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        try:
            with restoring(self._saved, self._target.context, self._target.stream):
                yield
        finally:
            self._target.graph.replays = self._launches


@contextlib.contextmanager
def restoring(saved: SavedState, context: Context, stream: int) -> Iterator[None]:
    """Around runs that are to leave no trace, however they end."""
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
    """A raw address stands for the rest of its allocation, or of its block in a caching allocator."""
    space, described = AddressSpace(), {each.array.address for each in contents.arrays_in(reach)}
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
