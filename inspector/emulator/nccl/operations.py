"""Collectives, sends and receives: what each rank gives the others, and what it makes of their answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .. import memory
from . import numbers
from .communicators import Communicator, Meeting

_WITH_ROOT = ("broadcast", "reduce", "gather", "scatter")
_TO_ROOT, _FROM_ROOT = ("reduce", "gather"), ("broadcast", "scatter")
# Their input has a part for each rank.
_IN_PARTS = ("reduce_scatter", "all_to_all", "scatter")
_COUNTERPARTS = {"send": "recv", "recv": "send"}


@dataclass(frozen=True)
class Operation:
    """`count` is NCCL's own: that of one rank's part. `root` is the peer of a send or a receive."""

    kind: str
    communicator: Communicator
    source: int
    target: int
    count: int
    dtype: numbers.DataType
    reduction: str | None = None
    root: int = 0
    factor: Callable[[], bytes] | None = None

    @property
    def is_collective(self) -> bool:
        return self.kind not in _COUNTERPARTS

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.size

    def __str__(self) -> str:
        text = f"{self.kind} of {self.count:,} {self.dtype.name}" + (f" ({self.reduction})" if self.reduction else "")
        if self.kind in _WITH_ROOT or not self.is_collective:
            return f"{text} {'from' if self.kind in (*_FROM_ROOT, 'recv') else 'to'} rank {self.root}"
        return text

    def begin(self) -> Meeting:
        """Every rank tells every other what it called, also where no data goes. A send waits for its receive."""
        communicator = self.communicator
        peers = range(communicator.size) if self.is_collective else [self.root]
        answer = self if self.is_collective else replace(self, kind=_COUNTERPARTS[self.kind], root=communicator.rank)
        for peer, payload in [(peer, self._payload(peer)) for peer in peers]:
            communicator.post(peer, self._channel, payload, what=str(self), expects=str(answer))
        return Meeting(communicator, str(self), answer._channel, peers)

    @property
    def _channel(self) -> str:
        return "collectives" if self.is_collective else self.kind

    def _payload(self, peer: int) -> bytes:
        is_root = self.communicator.rank == self.root
        if (
            self.kind == "recv"
            or (self.kind in _FROM_ROOT and not is_root)
            or (self.kind in _TO_ROOT and peer != self.root)
        ):
            return b""
        raw = self._bytes(self.source + (peer * self.nbytes if self.kind in _IN_PARTS else 0), self.nbytes).tobytes()
        return numbers.scaled(raw, self.factor(), self.dtype) if self.factor else raw

    def finish(self, parts: list[bytes]) -> None:
        """With what came from each peer, in the order of the ranks."""
        if any(parts):
            raw = numbers.reduced(parts, self.reduction, self.dtype) if self.reduction else b"".join(parts)
            self._bytes(self.target, len(raw))[:] = np.frombuffer(raw, np.uint8)

    def _bytes(self, address: int, nbytes: int) -> np.ndarray:
        return memory.device_bytes(address, nbytes, self.communicator.context) if nbytes else np.empty(0, np.uint8)
