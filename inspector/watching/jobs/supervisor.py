"""The parent of a job, which runs none of the program, and so can give a verdict after any crash or hang."""

import contextlib
import dataclasses
import os
import signal
import threading
import time
from collections.abc import Callable, Hashable

from ...errors import InspectorError, OptionError
from ...model.collectives import RankLog
from ...model.findings import Finding, Gap, Report
from ...model.formats.ranks_json import JournalReader
from ...model.formats.snapshot_json import parse
from ...model.formats.trace_json import read_trace
from ...model.trace import Trace
from ...render import export
from ...rules import rank_mismatch
from ..terminal import print_finding
from . import verdict
from .channel import JobListener, Receiver, Settings
from .processes import Processes
from .startup import sitecustomize as startup

_TICK_SECONDS = 0.25
# Each periodic task takes at most this share of a core.
_SHARE = 0.05
# Merging more than this, again and again, would leave the ranks' launches in the job's file far behind.
_MOST_MERGED_BYTES = 1 << 20
_NO_GRAPHS = "This file was written while the job ran, and has none of its graphs, which are large."
_RUNNING = Gap("The job was killed or is still running, so this is not its verdict.", "unfinished-process")
_KILLED = Gap(
    "A process was killed or is still running, so its latest graphs and replays may be missing.", "unfinished-process"
)
_STOPPED = Gap(
    "A process was killed as the job was stopped. Its findings are all here, but its counts and advice may be behind.",
    "limit",
)
_OUTLIVED = Gap(
    "A Python process or a shell was still running when the job ended. Wait for it before the job exits.",
    "unfinished-process",
)
_UNREAD = Gap("Part of what a process reported could not be read.", "unfinished-process")


@dataclasses.dataclass
class _Record:
    """The reports of one process. Its traces stay as text until they are needed, since most are soon replaced."""

    pid: int
    trace: bytes = b""
    # The trace without its graphs.
    brief: bytes = b""
    # The findings received since the latest trace.
    findings: tuple[Finding, ...] = ()
    journal: JournalReader = dataclasses.field(default_factory=JournalReader)
    omissions: tuple[Gap, ...] = ()
    is_finished: bool = True
    # The user stopped the job, which then ended well. A server kills its idle workers on the way out.
    was_stopped: bool = False

    def as_trace(self, is_brief: bool) -> Trace:
        text = self.brief if is_brief else self.trace
        gaps = [] if self.is_finished else [*self.omissions, _KILLED]
        try:
            trace = _read(text) if text else Trace()
        except InspectorError:
            trace, gaps = Trace(), [_UNREAD]
        # Compiled functions are judged only at the end.
        if self.was_stopped and _KILLED in gaps and not any(usage.functions for usage in trace.usage):
            gaps[-1] = _STOPPED
        trace.report = Report([*trace.report, *self.findings], [*trace.report.gaps, *gaps])
        return trace


class Supervisor:
    """A job's parent, which prints each fault once, compares the running ranks, and keeps a .json `output` current."""

    def __init__(self, settings: Settings, output: str | None) -> None:
        self._settings, self._output = settings, output
        self._lock = threading.RLock()
        self._records: list[_Record] = []
        self._gaps: dict[Gap, None] = {}
        self.printed: set[Hashable] = set()
        self._mismatches: list[Finding] = []
        self._messages = 0
        self._has_halted = False

    def run(self, command: list[str], is_own_python: bool) -> tuple[int, Trace]:
        """Run the command. Return its exit status, as a shell would give it, and the merged trace of its processes."""
        self._replace_earlier_output()
        listener = JobListener(self._settings, self._receiver_for)
        if not is_own_python:
            startup.starts_python(listener.job, command)
        try:
            processes = Processes(command, os.environ | startup.environment(listener.job, os.environ))
        except OSError as error:
            raise OptionError(f"Cannot run {command[0]}: {str(error.strerror).lower()}.") from None
        ended = threading.Event()
        chores = threading.Thread(target=self._run_periodic_tasks, args=(processes, ended), daemon=True)
        listener.start()
        chores.start()
        code = processes.wait()
        gaps = [] if processes.wait_for_the_rest() else [_OUTLIVED]
        ended.set()
        chores.join()
        listener.close()
        if not listener.has_read_all:
            gaps.append(_UNREAD)
        for record in self._records:
            # The last replays' probes are read only at the end.
            record.was_stopped = processes.was_asked_to_stop and not code and not self._settings.probes
        if self._has_halted:
            code = 1
        elif code < 0:
            message = f"The job was ended by a signal ({signal.strsignal(-code)}), so the rest of it was not checked."
            gaps.append(Gap(message, "unfinished-process"))
            code = 128 - code
        return code, self._merged(gaps)

    def _replace_earlier_output(self) -> None:
        """Overwrite the output first, so that a killed job cannot leave the last run's file to pass for its own."""
        try:
            if self._output:
                self._merged([_RUNNING]).save(self._output)
        except InspectorError as error:
            raise OptionError(f"Nothing ran, because the output cannot be written. {error}") from None

    def _receiver_for(self, pid: int) -> Receiver:
        self._records.append(record := _Record(pid))

        def receive(kind: str, text: bytes) -> None:
            with self._lock:
                self._messages += 1
                try:
                    self._receive(record, kind, text)
                except (InspectorError, ValueError, LookupError):
                    self._gaps[_UNREAD] = None

        return receive

    def _receive(self, record: _Record, kind: str, text: bytes) -> None:
        # A note of an unfollowed process comes on a connection of its own. After `resumed`, more is to come.
        record.is_finished = kind in ("finished", "unfollowed")
        if kind == "unfollowed":
            self._gaps[Gap(text.decode(), "unfollowed-process")] = None
        elif kind == "rank":
            record.journal.read(text)
        elif kind == "trace":
            record.trace = text
        elif kind == "brief":
            record.brief, record.findings = text, ()
        elif kind == "omissions":
            record.omissions += tuple(_read(text).report.gaps)
        elif kind == "finding":
            record.findings += (finding := _read(text).report[0],)
            self._print_once(finding)

    def _print_once(self, finding: Finding) -> None:
        with self._lock, contextlib.suppress(OSError):
            if finding.identity not in self.printed:
                self.printed.add(finding.identity)
                print_finding(finding)

    def _rank_logs(self) -> list[RankLog]:
        with self._lock:
            return [log.copy() for record in self._records for log in record.journal.logs.values()]

    def _merged(self, gaps: list[Gap], is_brief: bool = False) -> Trace:
        with self._lock:
            records = list(map(dataclasses.replace, self._records))
            own = Trace(report=Report(self._mismatches, [*self._gaps, *gaps]), ranks=self._rank_logs())
        own.notes = [_NO_GRAPHS] if is_brief else []
        own.is_emulated = self._settings.emulate
        return verdict.merged([*(record.as_trace(is_brief) for record in records), own])

    def _run_periodic_tasks(self, processes: Processes, ended: threading.Event) -> None:
        compare, publish = _PeriodicTask(self._compare_ranks), _PeriodicTask(self._publish)
        faults = 0
        while not ended.wait(_TICK_SECONDS):
            compare.run_if_due(self._messages)
            if self._mismatches and self._settings.halt:
                self._has_halted = True
                processes.kill({record.pid for record in self._records if record.journal.logs})
            is_urgent = len(self.printed) > faults
            faults = len(self.printed)
            publish.run_if_due((self._messages, faults), is_urgent)

    def _compare_ranks(self) -> None:
        if not self._mismatches:
            self._mismatches = rank_mismatch.compare(self._rank_logs()).without(self._settings.ignore)
            for finding in self._mismatches:
                self._print_once(finding)

    def _publish(self) -> None:
        """Save a .json output in case this process is killed too.

        An HTML page takes too long to draw. Errors are ignored here, since the final write reports them.
        """
        if self._output and export.form_of(self._output) == "json":
            is_brief = sum(len(record.trace) for record in self._records) > _MOST_MERGED_BYTES
            trace = self._merged([_RUNNING], is_brief)
            trace.report = trace.report.without(self._settings.ignore)
            with contextlib.suppress(InspectorError):
                trace.save(self._output)


class _PeriodicTask:
    """A periodic task, which runs again when its `state` has changed, after a pause in proportion to its cost."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._done_for: object = None
        self._due = 0.0

    def run_if_due(self, state: object, is_urgent: bool = False) -> None:
        if state != self._done_for and (is_urgent or time.monotonic() >= self._due):
            self._done_for, began = state, time.thread_time()
            self._action()
            self._due = time.monotonic() + (time.thread_time() - began) / _SHARE


def _read(text: bytes) -> Trace:
    trace = read_trace(parse(text.decode()))
    for graph in trace.graphs:
        # This version's rules have just run on the graph, so they need not run again as they do on a loaded file.
        if graph.snapshot.report is not None:
            graph.snapshot.report.is_saved = False
    return trace
