"""Keep one watch's steps, compiled calls and pools, from which its `Usage` and its advice are made."""

import collections
import itertools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..analysis.compiled_calls import CompiledCallStats
from ..analysis.pool_use import PooledGraph, pools_of
from ..analysis.steady_step import SteadyStep, steady_step
from ..graphs.graph_record import GraphRecord
from ..integrations import COUNTED_LIBRARIES
from ..model import events
from ..model.steps import ReplayInterval
from ..model.trace import TracedGraph
from ..model.usage import GraphUse, Usage
from ..rules.advice import Review

_MOST_STRETCHES = 4096


@dataclass(slots=True)
class _Counts:
    copied_bytes: int = 0
    refills: int = 0
    filled: float = 0
    # The number of captures and replays that had happened when the graph was destroyed.
    destroyed_at: int | None = None
    follows_replay: bool = False


class UsageLog:
    """The usage statistics of one watch. Graphs are identified by number until `review`."""

    def __init__(self) -> None:
        self.accounts = CompiledCallStats()
        # The intervals between replays, each with the number of the notebook cell that it began in.
        self._stretches: collections.deque[tuple[int, ReplayInterval]] = collections.deque(maxlen=_MOST_STRETCHES)
        self._shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        self._counts: dict[int, _Counts] = {}
        self._streams: dict[int, set[int | None]] = {}
        # One weight of each recorded compiled model, and whether the program went on after the last of them died.
        self._weights: list[Callable[[], object]] = []
        self._has_outlived_its_weights = self._is_replaying = False
        self._time, self._process = 0, f"process {os.getpid()}"

    def see(self, event: events.Event) -> None:
        if isinstance(event, events.Replayed):
            self._time, self._is_replaying = self._time + 1, True
            self._streams.setdefault(event.graph.number, set()).add(event.origin.stream)
        elif isinstance(event, events.CompiledCall):
            self.accounts.see(event)
            self._note_weights(event)
        elif isinstance(event, events.Captured):
            self._counts[event.graph.number] = _Counts(follows_replay=self._is_replaying)
            self._time, self._is_replaying = self._time + 1, False
            self._process = self._process if event.origin.rank is None else f"rank {event.origin.rank}"
        elif isinstance(event, events.Destroyed):
            self._counts.setdefault(event.graph.number, _Counts()).destroyed_at = self._time

    def _note_weights(self, call: events.CompiledCall) -> None:
        self._has_outlived_its_weights = False
        for weight in (run.weight for run in call.runs if run.weight):
            self._weights = [*(reference for reference in self._weights if reference() is not None), weight]

    def note_work(self) -> None:
        """Record that the program still uses the GPU, perhaps after dropping its compiled models."""
        if self._weights and self._weights[-1]() is None and all(reference() is None for reference in self._weights):
            self._has_outlived_its_weights, self._weights = True, []

    def add_stretch(self, stretch: ReplayInterval) -> None:
        self._stretches.append((self._shell.execution_count if self._shell else 0, stretch))
        if stretch.copied_bytes and stretch.graph is not None:
            counts = self._counts.setdefault(stretch.graph, _Counts())
            counts.copied_bytes += stretch.copied_bytes
            counts.refills += stretch.filled is not None
            counts.filled += stretch.filled or 0

    def forget(self, graph: int) -> None:
        self._counts.pop(graph, None)
        self._streams.pop(graph, None)
        self.accounts.recordings.pop(graph, None)

    def review(self, graphs: dict[GraphRecord, TracedGraph], sees_operators: bool) -> Review:
        """Summarise the usage. `graphs` must be in the order of the trace."""
        indices = {record.number: index for index, record in enumerate(graphs)}
        traced = list(graphs.values())
        sizes = collections.Counter(graph.family for graph in traced)
        uses = [
            self._use(index, record, graph, sizes[graph.family] > 1)
            for index, (record, graph) in enumerate(graphs.items())
        ]
        # A program's graphs are all destroyed as its main function returns, and were then in use to the end.
        has_ended = all(record.is_destroyed_by_owner for record in graphs)
        pooled = [self._pooled(use, *pair, has_ended) for use, pair in zip(uses, graphs.items(), strict=True)]
        tree = [
            replace(
                recording,
                graph=indices[number],
                parent=None if recording.parent is None else indices.get(recording.parent),
            )
            for number, recording in self.accounts.recordings.items()
            if number in indices
        ]
        parents = {recording.graph: recording.parent for recording in tree}
        # Where eager work goes unseen, every step would seem to be all in graphs.
        is_counted = sees_operators and all(
            record.capture_source and record.capture_source.library in COUNTED_LIBRARIES for record in graphs
        )
        steady = self._latest_step(indices, uses) if is_counted else None
        in_use = {graph.pool for graph in pooled if graph.is_in_use}
        pools = pools_of([graph for graph in pooled if graph.reserved and graph.pool in in_use], parents)
        usage = Usage(self._process, self.accounts.copies(), tree, steady and steady.step, uses, pools)
        return Review(usage, steady, pooled, self._has_outlived_its_weights)

    def _latest_step(self, indices: dict[int, int], uses: list[GraphUse]) -> SteadyStep | None:
        """Return the steady step. A notebook gets that of its last cell with one, unless those graphs are long gone."""
        groups = itertools.groupby(list(self._stretches), lambda entry: entry[0])
        cells = [[stretch for _, stretch in group] for _, group in groups]
        launches = [use.launches for use in uses]
        for stretches in reversed(cells):
            if steady := steady_step(stretches, indices, launches):
                is_past = any(
                    stretch.graph is not None and self._was_outlived(stretch.graph) for stretch in steady.stretches
                )
                return None if is_past and self._shell else steady
        return None

    def _was_outlived(self, graph: int) -> bool:
        return self._counts.get(graph, _Counts()).destroyed_at not in (None, self._time)

    def _use(self, index: int, record: GraphRecord, traced: TracedGraph, has_siblings: bool) -> GraphUse:
        counts = self._counts.get(record.number, _Counts())
        padding = 1 - counts.filled / counts.refills if counts.refills and has_siblings else None
        copied = counts.copied_bytes // max(traced.replays, 1)
        inputs = traced.snapshot.inputs
        return GraphUse(index, traced.snapshot.name, traced.replays, traced.launches, copied, padding, inputs)

    def _pooled(self, use: GraphUse, record: GraphRecord, traced: TracedGraph, has_ended: bool) -> PooledGraph:
        assert record.capture_source
        return PooledGraph(
            use.graph,
            traced.snapshot.name,
            record.site,
            traced.pool,
            traced.snapshot.pool_bytes,
            record.allocations,
            traced.replays,
            frozenset(self._streams.get(record.number, ())),
            record.context.device,
            is_in_use=not record.is_destroyed_by_owner or (has_ended and not self._was_outlived(record.number)),
            is_compiled=record.capture_source.checks_memory,
            input_bytes=use.copied_bytes * record.capture_source.checks_memory,
            follows_replay=self._counts.get(record.number, _Counts()).follows_replay,
        )
