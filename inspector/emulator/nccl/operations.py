"""Collectives, sends and receives: the data that each rank sends, and how it combines what it receives."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .. import memory
from . import numbers
from .communicators import Communicator, Rendezvous

_WITH_ROOT = ("broadcast", "reduce", "gather", "scatter")
_TO_ROOT, _FROM_ROOT = ("reduce", "gather"), ("broadcast", "scatter")
# The input of these collectives has one part for each rank.
_IN_PARTS = ("reduce_scatter", "all_to_all", "scatter")
_COUNTERPARTS = {"send": "recv", "recv": "send"}


@dataclass(frozen=True)
class NcclOperation:
    """One NCCL call.

    As in NCCL, `count` is the size of one rank's part. `root` is also the peer of a send or a receive.
    """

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

    def begin(self) -> Rendezvous:
        """Send each peer its data and a description of this call, even if it gets no data.

        A send waits for its receive.
        """
        communicator = self.communicator
        peers = range(communicator.size) if self.is_collective else [self.root]
        answer = self if self.is_collective else replace(self, kind=_COUNTERPARTS[self.kind], root=communicator.rank)
        for peer, payload in [(peer, self._payload(peer)) for peer in peers]:
            communicator.post(peer, self._channel, payload, what=str(self), expects=str(answer))
        return Rendezvous(communicator, str(self), answer._channel, peers)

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
        """Write the result from the peers' parts, which are in rank order."""
        if any(parts):
            raw = numbers.reduced(parts, self.reduction, self.dtype) if self.reduction else b"".join(parts)
            self._bytes(self.target, len(raw))[:] = np.frombuffer(raw, np.uint8)

    def _bytes(self, address: int, nbytes: int) -> np.ndarray:
        return memory.device_bytes(address, nbytes, self.communicator.context) if nbytes else np.empty(0, np.uint8)
