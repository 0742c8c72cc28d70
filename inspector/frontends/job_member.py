"""One process's part in a job: its watch, and what it leaves in the job's folder however it ends."""

import contextlib
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from .. import emulator
from ..errors import InspectorError
from ..model.collectives import RankLaunch, RankLog
from ..model.findings import Finding, Gap, Report
from ..model.formats.ranks_json import Journal
from ..model.trace import Trace
from ..render import export
from ..rules import rank_mismatch
from ..watching.jobs import verdict
from ..watching.jobs.folder import JobFolder
from ..watching.watcher import WATCHER
from .api.watch import Watch, print_finding

_TICK_SECONDS = 0.5
# Each chore takes at most this share of a core.
_SHARE = 0.02
# Merging more than this, again and again, would leave the ranks' launches in the job's file far behind.
_MOST_MERGED_BYTES = 1 << 20
_NO_GRAPHS = "This file was written while the job ran, and has none of its graphs, which are large."
_UNFINISHED = Gap(
    "A process was killed or is still running, so its latest graphs and replays may be missing.", "unfinished-process"
)


class Member:
    """`conclude` is for the first process: given its exit status, it returns the job's. A fork is a new member."""

    def __init__(self, folder: JobFolder, conclude: Callable[[int], int] | None = None) -> None:
        settings = folder.settings
        if settings.emulate:
            emulator.install(settings.devices)
        self._folder, self._conclude = folder, conclude
        options = {key: getattr(settings, key) for key in ("ops", "halt", "verify", "ignore")}
        self.watch = Watch(**options, announce=self._announce)
        self.watch.log.on_capture, self.watch.log.ranks.on_change = self._on_capture, self._write_journal
        self._begin()
        if os.name == "posix":
            lock = WATCHER.lock
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=self._after_fork)
        # multiprocessing ends its children with it, and some programs end so to skip a slow teardown.
        os._exit = functools.partial(self._exit_at_once, os._exit)

    @classmethod
    def of_child(cls, path: str) -> "Member":
        return cls(JobFolder(path))

    def _begin(self) -> None:
        self._name, self._finished = f"{time.time_ns()}-{os.getpid()}", threading.Event()
        self._journals: dict[RankLog, Journal] = {}
        self._launches, self._partings = 0, list[Finding]()
        self._keeper: threading.Thread | None = None

    def _after_fork(self) -> None:
        WATCHER.lock.release()
        self._conclude = None
        self.watch.clear()
        self._begin()

    def _exit_at_once(self, exit: Callable[[int], NoReturn], status: int) -> NoReturn:
        try:
            status = self.finish(status)
        finally:
            exit(status)

    def finish(self, status: int) -> int:
        """The status to exit with, given the program's own."""
        with _watcher_at_rest():
            if self._finished.is_set():
                return status
            if not status:
                self.watch.log.ranks.end()
            self._finished.set()
        if self._conclude:
            return self._conclude(status)
        self._save()
        return status

    def whole_job(self, own: Trace | None = None, is_brief: bool = False) -> Trace:
        """As far as it has got."""
        traces = [own or self._own_trace(), *self._folder.traces(self._name, is_brief)]
        report, logs = Report((), self._folder.gaps()), self._folder.rank_logs()
        traces.append(Trace(report=report, ranks=logs, is_emulated=self._folder.settings.emulate))
        return verdict.merged(traces)

    def _own_trace(self) -> Trace:
        """It asks no driver, since it may be in any thread. The journals have the ranks' logs."""
        with _watcher_at_rest():
            trace = self.watch.log.trace(self.watch.name)
        gaps = [*trace.report.gaps, *[_UNFINISHED] * (not self._finished.is_set())]
        return dataclasses.replace(trace, report=Report([*trace.report, *self._partings], gaps), ranks=[])

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """A child that outlives the run finds the folder gone, and no failure may reach the program."""
        try:
            yield
        except Exception as error:
            if self._folder.exists:
                WATCHER.failed(
                    InspectorError(f"a process could not keep its record ({type(error).__name__}: {error}).")
                )

    def _save(self) -> None:
        with _watcher_at_rest(), self._writing():
            trace = self._own_trace()
            if trace.totals.graphs or trace.report or trace.report.omissions:
                self._folder.save_trace(self._name, trace)

    def _publish(self, may_be_brief: bool = True) -> None:
        """Keep the job's file current, in case all its processes are killed. A page takes too long to draw."""
        settings = self._folder.settings
        if not settings.output or export.form_of(settings.output) != "json":
            return
        with self._writing():
            own = self._own_trace()
            brief = Trace(own.name, report=own.report, notes=[_NO_GRAPHS], totals=own.totals)
            is_brief = may_be_brief and self._folder.bytes_of_traces() > _MOST_MERGED_BYTES
            self._folder.save_trace(self._name, brief, is_brief=True)
            with self._folder.locked():
                if self._folder.exists and not self._finished.is_set():
                    trace = self.whole_job(brief if is_brief else own, is_brief)
                    trace.report = trace.report.without(settings.ignore)
                    trace.save(settings.output)

    def _announce(self, finding: Finding) -> None:
        if is_first := self._folder.is_first_with(finding):
            print_finding(finding)
        # The replay that follows may crash the process.
        self._save()
        if is_first:
            self._publish(may_be_brief=not self._conclude or bool(self._journals))

    def _on_capture(self) -> None:
        if not self._conclude and not self._keeper:
            self._save()
            self._keep_current_from_now()

    def _write_journal(self, log: RankLog, launch: RankLaunch | None) -> None:
        """Before the launch, which may never return."""
        with self._writing():
            if log not in self._journals:
                self._journals[log] = self._folder.journal(self._name, log)
            self._journals[log].append(launch) if launch else self._journals[log].rewrite()
        if launch:
            self._launches += 1
            self._keep_current_from_now()

    def _keep_current_from_now(self) -> None:
        """Only once CUDA has started, after which the process cannot fork for the GPU anyway."""
        if not self._keeper:
            self._keeper = threading.Thread(target=self._keep_current, name="cudagraph-inspector", daemon=True)
            self._keeper.start()

    def _keep_current(self) -> None:
        chores = [
            _Chore(self._compare_ranks, lambda: self._journals and self._folder.journal_sizes()),
            _Chore(self._save, lambda: self.watch.log.progress),
            _Chore(self._publish, lambda: (self._launches, self.watch.log.progress)),
        ]
        while not self._finished.wait(_TICK_SECONDS) and self._folder.exists:
            with self._writing():
                for chore in chores:
                    chore.run_if_due()
            if self._journals and self._folder.is_halted:
                os._exit(1)

    def _compare_ranks(self) -> None:
        if self._journals and not self._partings:
            self._partings = rank_mismatch.compare(self._folder.rank_logs()).without(self.watch.log.ignored)
            for finding in self._partings:
                self._announce(finding)
                if self._folder.settings.halt:
                    self._folder.halt()


class _Chore:
    """Is done again when its `state` has changed, and after a pause in proportion to what it cost."""

    def __init__(self, action: Callable[[], None], state: Callable[[], object]) -> None:
        self._action, self._state = action, state
        self._done_for: object = None
        self._due = 0.0

    def run_if_due(self) -> None:
        if time.monotonic() >= self._due and (state := self._state()) != self._done_for:
            self._done_for, began = state, time.thread_time()
            self._action()
            self._due = time.monotonic() + (time.thread_time() - began) / _SHARE


@contextlib.contextmanager
def _watcher_at_rest() -> Iterator[None]:
    """A thread that keeps the lock for long is waiting for a GPU that hangs, and changes nothing meanwhile."""
    is_held = WATCHER.lock.acquire(timeout=2)
    try:
        yield
    finally:
        if is_held:
            WATCHER.lock.release()
