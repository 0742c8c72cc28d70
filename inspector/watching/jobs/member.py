"""Watch one process of a job and report to the parent, without starting a thread."""

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ... import interrupts
from ...graphs.graph_record import GraphRecord
from ...model.collectives import RankLaunch, RankLog
from ...model.findings import Finding, Gap, Report
from ...model.formats.ranks_json import JournalWriter
from ...model.formats.trace_json import write_trace
from ...model.trace import Trace
from ..log import Log
from ..terminal import print_finding
from ..watcher import WATCHER
from .channel import Settings
from .startup import sitecustomize as startup

# Sending the graphs before the end takes at most this share of the process's time, after a first burst.
_SHARE, _BURST_SECONDS = 0.05, 0.2


class Member:
    """One watched process, which sends its messages to the `Supervisor`. A forked child is a new member.

    Findings and collectives are sent at once, since the launch that follows may crash or never return.
    """

    def __init__(self, job: str, verifier: Callable[[GraphRecord], Report | None] | None) -> None:
        settings, self._job = Settings.of_job(job), job
        self._log = Log(
            settings.ops, settings.halt, settings.ignore, self._announce, verifier, settings.probes, settings.source
        )
        self._log.on_event, self._log.ranks.on_change = self._send_trace_if_due, self._send_rank_change
        self._log.on_gaps = self._send_new_omissions
        self._begin()
        WATCHER.subscribe(self._log)
        if os.name == "posix":
            lock = WATCHER.lock
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=self._after_fork)

    def _begin(self) -> None:
        self._link, self._journal = _Link(self._job), JournalWriter()
        self._sent_state: object = None
        self._due = 0.0
        self._sent_omissions: set[Gap] = set()

    def _after_fork(self) -> None:
        WATCHER.lock.release()
        self._link.close()
        self._log.clear()
        self._begin()

    def finish(self, is_done: bool) -> None:
        """Send everything as the process exits or calls exec. `is_done` means that it exits without a failure."""
        with _watcher_locked(), WATCHER.hub.shield:
            if error := getattr(sys, "last_value", None):
                WATCHER.program_raised(error)
            WATCHER.process_ending()
            if is_done:
                self._log.ranks.end()
            WATCHER.probing.settle()
            trace = self._log.trace("watch")
            has_usage = any(usage.sentences for usage in trace.usage)
            if self._link.is_used or trace.report or trace.report.gaps or has_usage:
                self._send_trace(trace)
                self._link.send("finished")

    def resume(self) -> None:
        """Tell the parent that the process continues, after an exec that failed."""
        if self._link.is_used:
            self._link.send("resumed")

    def _announce(self, finding: Finding) -> None:
        if not self._link.send("finding", write_trace(Trace(report=Report([finding])))):
            print_finding(finding)
        self._send_trace_if_due()

    def _send_new_omissions(self, gaps: Iterable[Gap]) -> None:
        """Like findings, omissions decide the verdict, so the parent must have them if this process is killed."""
        if self._link.is_used and (new := [g for g in gaps if g.kind != "limit" and g not in self._sent_omissions]):
            self._sent_omissions.update(new)
            self._link.send("omissions", write_trace(Trace(report=Report((), new))))

    def _send_rank_change(self, log: RankLog, launch: RankLaunch | None) -> None:
        if not self._link.is_lost:
            self._link.send("rank", self._journal.entry(log, launch))

    def _send_trace_if_due(self) -> None:
        """Send the trace now and then, so that a killed process still has its graphs shown.

        More replays count as a change only when their number doubles.
        """
        graphs, replays = self._log.progress
        state = graphs, replays.bit_length(), len(self._log.faults)
        if state != self._sent_state and (now := time.monotonic()) >= self._due and not self._link.is_lost:
            self._sent_state, began = state, time.thread_time()
            with WATCHER.hub.shield:
                self._send_trace(self._log.trace("watch"))
            self._due = max(self._due, now - _BURST_SECONDS / _SHARE) + (time.thread_time() - began) / _SHARE

    def _send_trace(self, trace: Trace) -> None:
        self._link.send("trace", write_trace(dataclasses.replace(trace, ranks=[])))
        self._link.send("brief", write_trace(Trace(report=trace.report, totals=trace.totals)))


class _Link:
    """The connection to the parent.

    It opens at the first message, so a process with nothing to report may end freely.
    """

    def __init__(self, job: str) -> None:
        self._job = job
        self._socket: Any = None
        self._unsent: list[str] = []
        self.is_used = self.is_lost = False

    def send(self, kind: str, text: str = "") -> bool:
        """Send a message, and tell whether that worked. A process that has outlived its job has no parent."""
        if self.is_lost:
            return False
        self.is_used = True
        self._unsent.append(f"{kind} {text}")
        try:
            self._socket = self._socket or startup.connect(self._job)
            lines, self._unsent = self._unsent, []
            startup.send(self._socket, *lines)
        except OSError as error:
            interrupts.raise_if_from_signal_handler(error)
            # A process that is only short of file descriptors tries again with its next message.
            self.is_lost = bool(self._socket) or isinstance(error, ConnectionError)
            return False
        return True

    def close(self) -> None:
        if self._socket:
            self._socket.close()


@contextlib.contextmanager
def _watcher_locked() -> Iterator[None]:
    """Take the watcher's lock, or go on without it after two seconds.

    A thread that keeps the lock so long is waiting for a hung GPU, and changes nothing meanwhile.
    """
    is_held = WATCHER.lock.acquire(timeout=2)
    try:
        yield
    finally:
        if is_held:
            WATCHER.lock.release()
