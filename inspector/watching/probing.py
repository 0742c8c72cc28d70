"""`--probe`: statistics from inside the replays of unchanged code.

The probes are added to the program's own graph just before its capture ends. Its library then launches them with the
rest, and advances its random generator as ever. The host reads their results from pinned memory, and never waits.
"""

import os
import time
import weakref
from typing import NamedTuple

import numpy as np

from ..capturing import releases
from ..driver import probe_table, streams
from ..driver.probe_table import ProbeTable
from ..graphs.graph_record import GraphRecord
from ..graphs.probes import site_of
from ..interrupts import interruptible
from ..model import wording
from ..model.findings import Finding, Gap
from ..model.probes import ProbeHistory, ProbePlot
from ..model.snapshot import Snapshot
from ..rules import not_finite
from .capture import WatchedCapture
from .hub import Hub, shielded
from .kernel_modules import modules_of_kernels
from .probe_sites import ChosenValue, choose_values

# A graph's table has so many statistics, of 48 bytes each, within these bounds on the replays that it holds.
_TABLE_SIZE, _FEWEST_ROWS, _MOST_ROWS = 1 << 16, 32, 2048
_PATIENCE_SECONDS, _POLL_SECONDS = 10, 0.002
# These libraries' executables outlive any object that could keep the probes' memory alive.
_WITH_BARE_HANDLES = ("cuda.bindings", "cuda.core")
_BARE = Gap(
    "Graphs of cuda.bindings and cuda.core are not probed by a watch. Adopt one, and use probe().", "skipped-check"
)
_NESTED = Gap("What is made inside a conditional node was not probed.", "limit")
_OVERRUN = Gap(
    "The program ran far ahead of the GPU, so the probes' plots lack some replays. No NaN was missed.", "limit"
)
_UNFINISHED = Gap("The last replays of a probed graph did not finish, so their values were not seen.", "skipped-check")


class InstalledProbes(NamedTuple):
    """The probes in a graph whose capture is about to end."""

    chosen: list[ChosenValue]
    table: ProbeTable


class _GraphProbes:
    """The results of one graph's probes. The table is released once the graph can no longer write it."""

    def __init__(self, graph: GraphRecord, installed: InstalledProbes) -> None:
        self.graph, self._chosen = graph, installed.chosen
        self.table, self._history = installed.table, ProbeHistory(len(installed.chosen))
        self._counts = np.array([choice.counts for choice in self._chosen])
        self._modules = modules_of_kernels(graph.snapshot) if any(c.is_of_kernel for c in self._chosen) else {}
        # The last replay that has been judged, and the last that is in the history.
        self.judged = self._stored = 0
        self.gaps: dict[Gap, None] = {}
        self._is_silent = any(gap.kind == "uncomputed-kernel" for gap in graph.gaps)
        texts = (text for node in graph.snapshot.nodes for text in node.get("operands", {}).values())
        self._is_given_inf = "inf" in texts

    def collect(self) -> Finding | None:
        """Read the finished replays, and return the graph's first fault if they contain it."""
        done = min(self.table.done.value, self.graph.replays)
        if done <= self.judged:
            return None
        self.judged = done
        finding = None if self._is_silent else self._first_fault(self.table.row(done), done)
        self._is_silent |= finding is not None
        if done - self._stored >= self.table.row_count // 4:
            self.store()
        return finding

    def _first_fault(self, row: np.ndarray, done: int) -> Finding | None:
        """Find the first fault. Each probe keeps its first NaN and first +Inf, so the latest row covers all replays."""
        nans, infs = row["first_nan"].copy(), row["first_positive_inf"] * (not self._is_given_inf)
        if not (nans.any() or infs.any()):
            return None
        nans, infs = (np.where((first > 0) & (first <= done), first, np.inf) for first in (nans, infs))
        firsts = np.minimum(nans, infs)
        if (replay := firsts[self._counts].min(initial=np.inf)) > done:
            return None
        index = int(np.argmax(firsts == replay))
        what, choice = "a NaN" if nans[index] == replay else "an Inf", self._chosen[index]
        return not_finite.finding(self.graph.snapshot, self._mention(choice), choice.value.node, int(replay), what)

    def _name_of(self, choice: ChosenValue) -> str:
        if not choice.is_of_kernel or (node := choice.value.node) is None:
            return choice.value.name
        kernel = wording.clipped(self.graph.snapshot.nodes[node]["name"], 60)
        return f"{kernel} in {self._modules[node]}" if node in self._modules else kernel

    def _mention(self, choice: ChosenValue) -> str:
        if not choice.is_of_kernel:
            return f"`{choice.value.name}`"
        module = self._modules.get(choice.value.node or 0)
        return f"a compiled kernel of `{module}` (inferred)" if module else "a compiled kernel"

    def store(self) -> None:
        if self._stored == self.judged:
            return
        rows = self.table.rows(self._stored + 1, self.judged)
        if len(rows) < self.judged - self._stored:
            self.gaps[_OVERRUN] = None
        self._stored = self.judged
        infs = rows["positive_infs"] + rows["negative_infs"]
        self._history.add(rows["replay"][:, 0], *probe_table.extremes(rows), rows["nans"], infs)
        for index in np.flatnonzero(rows["negative_infs"].any(axis=0) & self._counts)[:1]:
            message = (
                f"-Inf is not reported, since masks hold it on purpose. It is in {self._mention(self._chosen[index])}."
            )
            self.gaps[Gap(message, "limit")] = None

    def plots(self) -> list[ProbePlot]:
        return [
            self._history.plot(at, self._name_of(choice), choice.value.node) for at, choice in enumerate(self._chosen)
        ]


class Probing:
    """The probes of all watched graphs."""

    def __init__(self, hub: Hub) -> None:
        self.hub, self._process = hub, os.getpid()
        # The probes of each live graph, and those that have replays still to be judged.
        self._probes: dict[int, _GraphProbes] = {}
        self._waiting: dict[_GraphProbes, None] = {}

    @shielded
    def install(self, capture: WatchedCapture, stream: int) -> InstalledProbes | None:
        patterns = {pattern for log in self.hub.logs for pattern in log.probes}
        if not patterns or capture.walk is None:
            return None
        if capture.capture_source.library in _WITH_BARE_HANDLES:
            self.hub.note_gap(_BARE)
            return None
        observer, snapshot, context = capture.observer, Snapshot(capture.walk.graph), capture.context
        snapshot.numbers_by_handle.update(observer.original_numbers)
        handles = {number: handle for handle, number in observer.original_numbers.items()}
        with context.relaxed_capture_mode():
            after = observer.reads.scan_afterwards({})
            chosen = choose_values(patterns, snapshot, observer.seen, after, capture.capture_source.compiled)
            if any(node["kind"] == "conditional" for node in snapshot.nodes):
                # A value that is made in a body follows no node of the graph itself, so its probe would run too early.
                wanted, chosen = chosen, [choice for choice in chosen if choice.value.is_lasting or choice.value.after]
                if len(chosen) < len(wanted):
                    self.hub.note_gap(_NESTED)
            if not chosen or (state := streams.capture_state(stream)) is None:
                return None
            table = ProbeTable(context, len(chosen), min(max(_TABLE_SIZE // len(chosen), _FEWEST_ROWS), _MOST_ROWS))
            weakref.finalize(table, releases.release_later, context, None, table.free).atexit = False
            sites = [site_of(c.value, [handles[node] for node in c.value.after if node in handles]) for c in chosen]
            last = table.add_to(state.graph, sites)
            # Joining the probes must not hide a stream that the program has left unjoined.
            if not observer.has_unjoined_work:
                streams.add_capture_dependency(stream, last)
        for log in self.hub.logs:
            log.unmatched_probes.difference_update(pattern for choice in chosen for pattern in choice.patterns)
        return InstalledProbes(chosen, table)

    def add(self, graph: GraphRecord, installed: InstalledProbes) -> None:
        self._probes[graph.number] = probes = _GraphProbes(graph, installed)
        self._process, graph.plots = os.getpid(), probes.plots
        self.settle(waits=False)

    def before_replay(self, graph: GraphRecord) -> list[Finding]:
        """Return the faults that have since shown up in earlier replays of any graph."""
        if not self._probes:
            return []
        found = self._collect()
        if probes := self._probes.get(graph.number):
            self._waiting[probes] = None
            # A debugging tool has run replays of its own and undone them.
            if probes.table.done.value > graph.replays:
                probes.table.done.value = graph.replays
        return found

    def _collect(self) -> list[Finding]:
        found = []
        for probes in list(self._waiting):
            is_lost = probes.graph.context.is_destroyed
            if not is_lost and (finding := probes.collect()):
                self.hub.report([finding], probes.graph)
                found.append(finding)
            if is_lost or probes.judged >= probes.graph.replays:
                del self._waiting[probes]
        return found

    @shielded
    def settle(self, waits: bool = True) -> None:
        """Collect all results for a report, waiting for the replays in flight as long as they make progress."""
        if self._process != os.getpid():
            # A forked child cannot read pinned memory.
            return
        self._waiting = dict.fromkeys(self._probes.values())
        progress, deadline = None, 0.0
        self._collect()
        while waits and self._waiting:
            if progress != (progress := [probes.judged for probes in self._waiting]):
                deadline = time.monotonic() + _PATIENCE_SECONDS
            if time.monotonic() > deadline:
                self.hub.note_gap(_UNFINISHED)
                break
            interruptible(time.sleep, _POLL_SECONDS)
            self._collect()
        for number, probes in list(self._probes.items()):
            if not probes.graph.context.is_destroyed:
                probes.store()
            for gap in probes.gaps:
                self.hub.note_gap(gap)
            # A later watch, which has no probes, must not get these gaps.
            probes.gaps.clear()
            if number not in self.hub.graphs and probes not in self._waiting:
                del self._probes[number], probes.table
