"""This process's view of the other ranks: the messages that have arrived, and the waits that are still open."""

import contextlib
import functools
import os
import queue
import time
from collections import Counter, defaultdict, deque
from typing import Any, Protocol

from ..handles import lock, report_crash
from . import deadlocks
from .links import Links, Message, start_thread

_TICK_SECONDS = 0.2
# A stall is reported after this long, which gives a thread that has not yet called NCCL time to do so.
_GRACE_SECONDS = 1.0


class Wait(Protocol):
    def awaited(self) -> list[str]:
        """Return the addresses of the processes whose messages are missing."""

    def describe(self) -> str: ...

    def fail(self, reason: str) -> None: ...


class Network:
    """The mailboxes and waits of this process. One thread receives all messages, under the driver's lock."""

    def __init__(self) -> None:
        self.links = Links()
        self.address = self.links.address
        self.mail: defaultdict[str, deque[Message]] = defaultdict(deque)
        self.waits: list[Wait] = []
        # These are this process's rank in the whole job and the job's size, if a library has supplied them.
        self.place_in_job: tuple[int, int] | None = None
        self.gone: set[str] = set()
        # This lists the ranks that have joined with each unique id that this process made.
        self._joined: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._sent: Counter[str] = Counter()
        self._received: Counter[str] = Counter()
        self._standstills: dict[str, deadlocks.StallReport] = {}
        self._last_moved = time.monotonic()
        start_thread(self._serve)

    def name_rank(self, rank: int, size: int) -> str:
        job = self.place_in_job
        return f"rank {rank} of {size}" + (f" (the job's rank {job[0]})" if job and job != (rank, size) else "")

    def send(self, address: str, kind: str, payload: bytes = b"", **fields: Any) -> None:
        with lock:
            self._sent[address] += 1
        self.links.send(address, {"kind": kind, **fields}, payload)

    def post(self, address: str, box: str, payload: bytes = b"", **fields: Any) -> None:
        self.send(address, "mail", payload, box=box, **fields)

    def _serve(self) -> None:
        next_tick = 0.0
        while True:
            try:
                with contextlib.suppress(queue.Empty):
                    message = self.links.inbox.get(timeout=_TICK_SECONDS)
                    with lock:
                        self._take(message)
                        lock.notify_all()
                if self.waits and time.monotonic() > next_tick:
                    next_tick = time.monotonic() + _TICK_SECONDS
                    with lock:
                        self._look_for_deadlock()
            except Exception as error:
                report_crash(error)

    def _take(self, message: Message) -> None:
        header, kind = message.header, message.header["kind"]
        if kind == "gone":
            self.gone.add(message.sender)
        elif kind == "standstills":
            for address, theirs in header["known"].items():
                if address != self.address and theirs["time"] >= self._standstills.get(address, theirs)["time"]:
                    self._standstills[address] = theirs
        else:
            self._received[message.sender] += 1
            self._last_moved = time.monotonic()
            self._deliver(message)

    def _deliver(self, message: Message) -> None:
        header, kind = message.header, message.header["kind"]
        if kind == "mail":
            self.mail[header["box"]].append(message)
        elif kind == "join":
            (members := self._joined[header["id"]]).append(header["member"])
            for member in members:
                self.post(member["address"], member["box"], members=list(members))
        elif kind == "deadlock":
            for wait in [wait for wait in self.waits if wait.describe() in header["waits"]]:
                wait.fail(header["reason"])

    def _look_for_deadlock(self) -> None:
        now, waits = time.monotonic(), [wait for wait in self.waits if wait.awaited()]
        awaited = {address for wait in waits for address in wait.awaited()}
        if not waits or not deadlocks.nothing_moves():
            self._last_moved = now
        self._standstills.pop(self.address, None)
        if now - self._last_moved > _GRACE_SECONDS:
            self._standstills[self.address] = deadlocks.StallReport(
                time=now,
                waits=[wait.describe() for wait in waits],
                awaited=sorted(awaited),
                sent=dict(self._sent),
                received=dict(self._received),
            )
        # Sending also detects the death of a process that never sent anything.
        for address in (awaited | self._received.keys()) - self.gone - {self.address}:
            self.links.send(address, {"kind": "standstills", "known": self._standstills})
        if stuck := deadlocks.find(self.address, self._standstills):
            described = sorted({wait for address in stuck for wait in self._standstills[address]["waits"]})
            reason = f"they would wait for each other for ever: {'; '.join(described)}"
            for address in stuck:
                self.send(address, "deadlock", waits=described, reason=reason)


@functools.cache
def get() -> Network:
    """Return the network, which starts at the first use of NCCL. The caller holds the driver's lock."""
    return Network()


def _forget_parents() -> None:
    if get.cache_info().currsize:
        get().links.close_in_child()
        get.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents)
