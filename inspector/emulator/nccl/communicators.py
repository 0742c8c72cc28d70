"""Communicators, and the rendezvous at which their ranks exchange messages or find that they cannot."""

import atexit
import ctypes
import itertools
import logging
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .. import contexts, loader, streams, waits
from ..capture import Capture
from ..contexts import Context
from ..graphs import Node
from ..handles import CallError, Handle, lock, owned
from . import network
from .links import Message

UNHANDLED_CUDA_ERROR, INVALID_ARGUMENT, INVALID_USAGE = 1, 4, 5
_EXIT_SECONDS, _RELEASE_SECONDS = 3, 1
log = logging.getLogger("cudagraph_inspector.emulator")


class NcclError(CallError):
    """A failed NCCL call. torch shows `sentence` as NCCL's last error."""

    def __init__(self, sentence: str, code: int = INVALID_USAGE) -> None:
        super().__init__(code)
        self.sentence = sentence
        _explain(sentence)


def _explain(sentence: str) -> None:
    contexts.machine.runtime.emulator_explain(sentence.encode())


def stopped(reason: str) -> str:
    return f"The emulated device stopped NCCL's ranks, because {reason}. On GPUs they would hang or mix up their data."


def name_ranks(ranks: Iterable[int]) -> str:
    *others, last = map(str, ranks)
    return f"ranks {', '.join(others)} and {last}" if others else f"rank {last}"


class Communicator(Handle):
    def __init__(self, context: Context, key: str, rank: int, addresses: list[str]) -> None:
        super().__init__()
        self.context, self.key, self.rank, self.addresses = context.home, key, rank, addresses
        self.size = len(addresses)
        self.network = network.get()
        # As in NCCL, this event keeps the communicator's kernels in launch order, on whichever stream.
        self.serial_event = streams.Event(context, 0)
        self.last_captured: weakref.WeakKeyDictionary[Capture, Node] = weakref.WeakKeyDictionary()
        self.captured_kernels = 0
        self.children = itertools.count()
        # This maps the ncclRedOp_t of each pre-multiplied sum to a function that reads its factor.
        self.factors: dict[int, Callable[[], bytes]] = {}
        self.failure: str | None = None
        self._is_told = self._is_closed = False
        atexit.unregister(_at_exit)
        atexit.register(_at_exit)

    def _box(self, source: int, target: int, channel: str) -> str:
        return f"{self.key} {source}>{target} {channel}"

    def post(self, peer: int, channel: str, payload: bytes = b"", **fields: Any) -> None:
        self.network.post(self.addresses[peer], self._box(self.rank, peer, channel), payload, **fields)

    def take(self, peer: int, channel: str) -> Message | None:
        box = self.network.mail.get(self._box(peer, self.rank, channel))
        return box.popleft() if box else None

    def farewell_of(self, peer: int) -> dict[str, Any] | None:
        """Return the peer's last message, if the peer will send no more."""
        if box := self.network.mail.get(self._box(peer, self.rank, "farewell")):
            return box[0].header
        return {"how": "has exited or died"} if self.addresses[peer] in self.network.gone else None

    def _say_farewell(self, **fields: Any) -> None:
        for peer in range(self.size):
            self.post(peer, "farewell", **fields)

    def fail(self, reason: str) -> None:
        """Mark the communicator as hung. Every wait for the device then fails until the communicator is closed."""
        if not self.failure:
            self.failure = stopped(reason)
            self.context.hangs.append(self._tell)
            self._say_farewell(reason=reason)
            lock.notify_all()

    def _tell(self) -> None:
        self._is_told = True
        _explain(self.failure or "")

    def check_working(self) -> None:
        if self.failure:
            self._is_told = True
            raise NcclError(self.failure)

    def finalize(self) -> None:
        streams.wait(self.serial_event.tickets)
        if not self._is_told:
            self.check_working()
        # Another thread may be about to destroy the graph.
        if not lock.wait_for(lambda: not self.captured_kernels, _RELEASE_SECONDS):
            raise NcclError(
                "The emulated device refused to destroy an NCCL communicator, because a graph that holds its "
                "collectives is still alive. On a GPU this call would wait for ever. Reset or delete the graph first."
            )

    def close(self, how: str) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if self.failure:
            self.context.hangs.remove(self._tell)
            self.log_if_untold()
        else:
            self.failure, self._is_told = f"The emulated device cannot use an NCCL communicator that was {how}.", True
            self._say_farewell(how=f"has {how} its communicator")
        lock.notify_all()

    def check_replayable(self) -> None:
        """Raise if a graph is replayed after its communicator was closed or aborted."""
        if self._is_closed:
            raise RuntimeError(self.failure)

    def log_if_untold(self) -> None:
        if self.failure and not self._is_told:
            self._is_told = True
            log.error("%s", self.failure)


class Rendezvous:
    """One rank's wait for a message from each of some peers, which must all have made the matching call."""

    def __init__(self, communicator: Communicator, what: str, channel: str, peers: Iterable[int]) -> None:
        self._communicator, self._what, self._channel = communicator, what, channel
        self._missing = list(peers)
        self.messages: dict[int, Message] = {}
        with lock:
            communicator.network.waits.append(self)

    def awaited(self) -> list[str]:
        return [] if self.is_over() else [self._communicator.addresses[peer] for peer in self._missing]

    def describe(self) -> str:
        rank, size = self._communicator.rank, self._communicator.size
        return f"{self._communicator.network.name_rank(rank, size)} is in {self._what}" + (
            f" and waits for {name_ranks(self._missing)}" if self._missing else ""
        )

    def fail(self, reason: str) -> None:
        self._communicator.fail(reason)

    def is_over(self) -> bool:
        communicator = self._communicator
        with lock:
            # Of two sends to one peer in a group, the first gets the first answer.
            for rendezvous in communicator.network.waits:
                if isinstance(rendezvous, Rendezvous) and rendezvous._communicator is communicator:
                    rendezvous._collect()
                if rendezvous is self:
                    break
            return not self._missing or bool(communicator.failure)

    def _collect(self) -> None:
        if self._communicator.failure:
            return
        for peer in self._missing[:]:
            if message := self._communicator.take(peer, self._channel):
                self.messages[peer] = message
                self._missing.remove(peer)
            elif farewell := self._communicator.farewell_of(peer):
                self.fail(farewell.get("reason") or f"{self.describe()}, but rank {peer} {farewell['how']}")

    def end(self) -> bool:
        """Stop waiting, and tell whether all peers arrived with matching calls."""
        with lock:
            self._communicator.network.waits.remove(self)
            headers = {peer: message.header for peer, message in self.messages.items()}
            terms = {self._communicator.rank: self._what} | {peer: header["what"] for peer, header in headers.items()}
            if any(header["expects"] != self._what for header in headers.values()):
                ranks = {
                    what: [rank for rank in sorted(terms) if terms[rank] == what] for _, what in sorted(terms.items())
                }
                calls = (f"{name_ranks(these)} called {what}" for what, these in ranks.items())
                self.fail(f"their calls differ: {', while '.join(calls)}")
                return False
            return not self._missing


def _at_exit() -> None:
    """Give the last collectives time to finish. A GPU would have done them by now, and the other ranks need them."""
    deadline, live = time.monotonic() + _EXIT_SECONDS, owned(Communicator)
    waits.until(
        lambda: all(streams.all_done(comm.serial_event.tickets) for comm in live) or time.monotonic() > deadline
    )
    for communicator in live:
        communicator.log_if_untold()
    ctypes.CDLL(loader.DRIVER).emulator_close()
