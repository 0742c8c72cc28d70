"""Detect work that escaped a capture. Capturing writes no device memory, so any changed array reveals such work."""

import zlib

from ..driver import memory, waiting
from ..driver.api import CudaError
from ..driver.context import Context
from ..model import wording
from ..model.addresses import AddressRange
from ..model.findings import Gap
from ..variables.scan import Path, Scan
from ..variables.usage import VariableUsage
from . import captures

MOST_BYTES = 64 << 20
_PATIENCE_SECONDS = 5


class ContentCheck:
    """Checksums of the device arrays that the cell's names lead to, smallest first, up to MOST_BYTES in all."""

    def __init__(self, context: Context, stream: int, scan: Scan, usage: VariableUsage) -> None:
        self._context, self._stream = context, stream
        self._ranges: dict[AddressRange, Path] = {}
        self.gaps: list[Gap] = []
        room, too_big = MOST_BYTES, []
        for span, path in sorted(_candidates(scan, usage).items(), key=lambda item: item[0].nbytes):
            room -= span.nbytes
            if room >= 0:
                self._ranges[span] = path
            else:
                too_big.append(f"`{path.name}`")
        if too_big:
            limit = wording.size(MOST_BYTES)
            self.gaps.append(
                Gap(f"escaped-work compares {limit} at most, which left out {wording.listed(too_big)}.", "limit")
            )
        self._before = self._checksums()

    def changed(self) -> list[Path]:
        after = self._checksums() if self._before else {}
        return [self._ranges[key[0]] for key, checksum in after.items() if self._before.get(key, checksum) != checksum]

    def _checksums(self) -> dict[tuple[AddressRange, int], int]:
        # Waiting for the GPU would break that capture.
        if self._ranges and captures.in_progress():
            self.gaps.append(Gap("escaped-work did not run, because another capture was in progress.", "skipped-check"))
            return {}
        if self._ranges and not waiting.wait_until_idle(self._context, self._stream, _PATIENCE_SECONDS):
            self.gaps.append(
                Gap("escaped-work did not run, because the GPU was busy with earlier work.", "skipped-check")
            )
            return {}
        checksums = {}
        for span in self._ranges:
            allocation = memory.allocation_at(span.address)
            try:
                if allocation and not allocation.on_host and memory.is_reachable(span.address):
                    checksums[span, allocation.id] = zlib.crc32(memory.read(*span, self._stream))
            except CudaError:
                continue
        return checksums


def _candidates(scan: Scan, usage: VariableUsage) -> dict[AddressRange, Path]:
    found = {
        array.range: path for path, array in reversed(scan.arrays) if not array.on_host and path.root in usage.reads
    }
    starts = {address for address, _ in found}
    for path, array in scan.addresses:
        allocation = path.root in usage.reads and array.address not in starts and memory.allocation_at(array.address)
        if allocation:
            found.setdefault(AddressRange(array.address, allocation.range.end - array.address), path)
    return found
