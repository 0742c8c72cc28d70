"""This process's place among the ranks: what has come from the others, and whom it still waits for."""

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
# How long a standstill lasts before it is reported. A thread that has not yet called NCCL gets this long to do so.
_GRACE_SECONDS = 1.0


class Wait(Protocol):
    def awaited(self) -> list[str]:
        """The addresses of the processes whose messages are missing."""

    def describe(self) -> str: ...

    def fail(self, reason: str) -> None: ...


class Network:
    """One thread takes all messages in, under the driver's lock."""

    def __init__(self) -> None:
        self.links = Links()
        self.address = self.links.address
        self.mail: defaultdict[str, deque[Message]] = defaultdict(deque)
        self.waits: list[Wait] = []
        # This process's rank in the whole job, and the job's size, if a library has told them.
        self.place_in_job: tuple[int, int] | None = None
        self.gone: set[str] = set()
        # For each unique id that this process made, those who have come with it.
        self._joined: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._sent: Counter[str] = Counter()
        self._received: Counter[str] = Counter()
        self._standstills: dict[str, deadlocks.Standstill] = {}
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
            for wait in [each for each in self.waits if each.describe() in header["waits"]]:
                wait.fail(header["reason"])

    def _look_for_deadlock(self) -> None:
        now, waits = time.monotonic(), [each for each in self.waits if each.awaited()]
        awaited = {address for each in waits for address in each.awaited()}
        if not waits or not deadlocks.nothing_moves():
            self._last_moved = now
        self._standstills.pop(self.address, None)
        if now - self._last_moved > _GRACE_SECONDS:
            self._standstills[self.address] = deadlocks.Standstill(
                time=now,
                waits=[each.describe() for each in waits],
                awaited=sorted(awaited),
                sent=dict(self._sent),
                received=dict(self._received),
            )
        # Sending is also how a process is found dead that never sent anything.
        for address in (awaited | self._received.keys()) - self.gone - {self.address}:
            self.links.send(address, {"kind": "standstills", "known": self._standstills})
        if stuck := deadlocks.find(self.address, self._standstills):
            described = sorted({wait for address in stuck for wait in self._standstills[address]["waits"]})
            reason = f"they would wait for each other for ever: {'; '.join(described)}"
            for address in stuck:
                self.send(address, "deadlock", waits=described, reason=reason)


@functools.cache
def get() -> Network:
    """It starts with the first use of NCCL, under the driver's lock."""
    return Network()


def _forget_parents() -> None:
    if get.cache_info().currsize:
        get().links.close_in_child()
        get.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents)
