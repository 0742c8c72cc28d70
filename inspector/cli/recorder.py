"""The watch of a `run`, its file and its verdict, however the program ends."""

import argparse
import contextlib
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ..api.watch import Watch, print_finding
from ..driver import availability
from ..errors import InspectorError
from ..formats.files import open_file
from ..model import wording
from ..model.findings import Finding, Gap
from ..model.trace import Trace
from ..render import export
from . import children
from .check import fails, judged


class Recorder:
    """A forked child keeps watching, and leaves what it saw for the first process's verdict."""

    def __init__(self, given: argparse.Namespace, output: Path | None) -> None:
        self._given, self._output, self._pid = given, output, os.getpid()
        self._watch = Watch(
            ops=not given.no_ops, halt=given.halt, verify=given.verify, ignore=given.ignore, announce=self._announce
        )
        self._from_children: Path | None = None
        os.register_at_fork(before=self._make_folder, after_in_child=self._watch.clear)
        children.on_unwatched_python(self._note_unfollowed)
        # multiprocessing ends its children with it, and some programs end so to skip a slow teardown.
        os._exit = functools.partial(self._exit_at_once, os._exit)

    @property
    def _is_child(self) -> bool:
        return os.getpid() != self._pid

    def _make_folder(self) -> None:
        self._from_children = self._from_children or Path(tempfile.mkdtemp(prefix="cudagraph-"))

    def _note_unfollowed(self, how: str) -> None:
        gap = Gap(f"A Python process that {how} started was not watched.", "unfollowed-process")
        self._watch.log.gaps[gap] = None

    def _exit_at_once(self, exit: Callable[[int], NoReturn], status: int) -> NoReturn:
        try:
            status = self.finish(status)
        finally:
            exit(status)

    def _announce(self, finding: Finding) -> None:
        print_finding(finding)
        # The replay that follows may crash the process. A page takes too long to draw each time.
        if self._output and export.form_of(self._output) == "json":
            self._save(self._watch.trace)
        if self._is_child:
            self._leave_for_parent(self._watch.trace)

    def _leave_for_parent(self, trace: Trace) -> None:
        # A child that outlives the run finds the folder gone.
        with contextlib.suppress(InspectorError):
            trace.save(f"{self._from_children}/{os.getpid()}.json")

    def _save(self, trace: Trace) -> Path | None:
        if self._output is None:
            return None
        parts = [f"rank{os.environ['RANK']}"] if "RANK" in os.environ else []
        parts += [f"pid{os.getpid()}"] if self._is_child else []
        stem, _, suffix = self._output.name.removesuffix(".gz").rpartition(".")
        path = self._output.with_name(".".join([stem, *parts, suffix]) + ".gz" * (self._output.suffix == ".gz"))
        try:
            trace.save(path)
        except InspectorError as error:
            _say(str(error))
            return None
        return path

    def finish(self, status: int) -> int:
        """The status to exit with, given the program's own."""
        if self._is_child:
            # Another thread of the parent may have held the watcher's lock at the fork.
            if self._watch.log.graphs or self._watch.findings or self._watch.findings.omissions:
                self._leave_for_parent(trace := self._watch.trace)
                self._save(trace)
            return status
        if not self._watch.is_on:
            return status
        self._watch.stop()
        traces = [self._watch.trace]
        if self._from_children:
            traces += [
                each for each in map(open_file, sorted(self._from_children.glob("*.json"))) if isinstance(each, Trace)
            ]
            shutil.rmtree(self._from_children, ignore_errors=True)
        merged = Trace.merged(traces)
        lacks_gpu = not merged.totals.graphs and not self._given.emulate and bool(availability.obstacle())
        trace = judged(merged, self._given.ignore, lacks_gpu)
        # Once more, since a long log has buried them.
        for finding in trace.report:
            print_finding(finding)
        for line in repr(trace.summary()).splitlines():
            _say(line)
        if path := self._save(trace):
            _say(f"Wrote {path}")
        return status or (2 if self._output and not path else int(fails(trace.report, self._given.strict)))


def _say(sentence: str) -> None:
    print(f"cudagraph-inspector: {wording.printable(sentence)}", file=sys.stderr, flush=True)
