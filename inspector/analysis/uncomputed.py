"""Finds the values that are wrong on the emulated device, because they depend on a kernel that it cannot run."""

import functools

from ..model import wording
from ..model.addresses import AddressRange
from ..model.nodes import READ, WRITE
from ..model.snapshot import Snapshot


class Uncomputed:
    """The kernel nodes that the emulator cannot run, and what depends on them. An instance with none is false."""

    def __init__(self, snapshot: Snapshot, reasons: dict[int, str]) -> None:
        self._snapshot = snapshot
        self._reasons = reasons
        self.nodes = list(reasons)

    def __bool__(self) -> bool:
        return bool(self.nodes)

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(self._snapshot.nodes[number]["name"] for number in self.nodes))

    @property
    def mention(self) -> str:
        reasons = {self._snapshot.nodes[number]["name"]: reason for number, reason in self._reasons.items()}
        return wording.listed(
            [f"`{wording.clipped(name, 40)}`" + (f" ({reason})" if reason else "") for name, reason in reasons.items()]
        )

    @property
    def notes(self) -> list[str]:
        note = f"The emulated device runs nothing for {self.mention}, so what depends on that has no real value."
        return [note] if self else []

    @functools.cached_property
    def buffers(self) -> set[int]:
        """Return the buffers that these kernels may write, and all derived from those in this replay or a later one."""
        nodes = self._snapshot.nodes
        found: set[int] = set()
        pending, reached = list(self.nodes), set(self.nodes)
        while pending:
            for index in {use.buffer for use in nodes[pending.pop()]["uses"] if use.access != READ} - found:
                found.add(index)
                readers = {number for number in self._snapshot.users[index] if self._may_read(number, index)}
                pending += readers - reached
                reached |= readers
        return found

    def _may_read(self, number: int, index: int) -> bool:
        node = self._snapshot.nodes[number]
        # A kernel that writes in place reads too.
        return node["kind"] == "kernel" or any(use.buffer == index and use.access != WRITE for use in node["uses"])

    def overlaps(self, memory: AddressRange) -> bool:
        return any(self._snapshot.buffers[index].range.overlaps(memory) for index in self.buffers)
