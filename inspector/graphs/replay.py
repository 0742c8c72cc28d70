"""Replay a graph in short slices, so that the caller can show progress, be interrupted, or stop it."""

import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from ..driver import error_messages, streams, waiting
from ..driver.api import CudaError
from ..driver.markers import MarkedCopy
from ..errors import ReplayError
from ..model import wording
from ..model.mentions import describe_nodes
from ..model.snapshot import EMULATED
from .launcher import Launcher
from .probes import Probe, Probes

# Launches go in batches of about this long, two at a time: the GPU never idles, and the driver's queue never blocks.
_BATCH_SECONDS = 0.02
_MOST_IN_BATCH = 128
_BATCHES_IN_FLIGHT = 2
_PATIENCE_SECONDS = 1

# Sliced work yields the seconds to sleep before it is resumed.
Slices = Generator[float, None, None]


@dataclass
class Replay:
    """The progress of a replay, and then its result. `seconds` covers the `timed` launches."""

    total: int
    done: int = 0
    timed: int = 0
    seconds: float = 0.0
    is_emulated: bool = False
    notes: list[str] = field(default_factory=list)
    # Returns the nodes that a launch with fault markers is running now.
    running_nodes: Callable[[], list[int]] = list
    # The GPU will finish this many launches, even if the replay is stopped.
    launched: int = 0
    # These results of other graphs lay in this graph's scratch memory.
    overwritten: list[str] = field(default_factory=list)
    # This probe's stop condition ended the replay.
    stopped_by: Probe | None = None

    def __repr__(self) -> str:
        text = f"Replayed {'once' if self.done == 1 else f'{self.done:,} times'}"
        if probe := self.stopped_by:
            cause = "its condition holds" if callable(probe.stop) else "it is not finite"
            text = f"{probe.mention} stopped replay {probe.stopped_at:,}, because {cause} ({probe.latest})"
            text = f"The probe on {text}"
            if self.done < self.total:
                text += f". The run ended there, after {self.done:,} of its {self.total:,} replays"
        elif self.timed:
            text += f": {wording.duration(self.seconds / self.timed)}{' each' if self.done > 1 else ''}"
            text += " (emulated, so the time means nothing)" if self.is_emulated else ""
        return " ".join([f"{text}.", *self.notes])


class _Launches:
    """The launches of one replay: first any with fault markers, then the timed ones."""

    def __init__(
        self, executable: Launcher, progress: Replay, check: Callable[[], None], probes: Probes | None
    ) -> None:
        self._probes = probes
        self._executable, self._progress, self._check = executable, progress, check
        self._graph, self._stream = executable.graph, executable.graph.stream
        self._events: list[streams.TimedEvent] = []

    def run(self, marked_count: int) -> Slices:
        progress, context = self._progress, self._graph.context
        marked: MarkedCopy | None = None
        can_mark = bool(self._graph.snapshot.nodes) and not self._graph.owners_launch
        # A fault destroys the context and cannot be retried, so a first launch always has markers.
        wanted = marked_count or int(not self._graph.replays)
        try:
            with context.current():
                if self._probes:
                    self._probes.prepare(self._graph)
                marked = self._executable.marked_copy(bool(self._probes)) if wanted and can_mark else None
                streams.wait_for_context(self._stream, context)
                if marked:
                    marked.executable.upload(self._stream)
            if marked:
                progress.running_nodes = marked.unfinished
                seconds = yield from self._launch(functools.partial(marked.executable.launch, self._stream), wanted)
                progress.running_nodes, marked = list, None
                if not marked_count:
                    progress.seconds, progress.timed = seconds, 1
                    progress.notes.append("A first launch carries fault markers, so it is slower than later ones.")
            elif marked_count and self._graph.snapshot.nodes:
                why = "cannot be cloned" if can_mark else "is launched by its owner"
                progress.notes.append(f"This graph {why}, so a fault in it could not be traced to its node.")
            if not progress.stopped_by and (count := progress.total - progress.done):
                with context.current():
                    launch_once = self._executable.launch_function(bool(self._probes))
                progress.seconds += yield from self._launch(launch_once, count)
                progress.timed += count
            elif marked_count:
                progress.notes.append("That was with fault markers, so it was not timed; a replay without them is.")
        except (CudaError, RuntimeError) as error:
            # torch may be the first to meet the fault, when it advances its generator.
            code = error.code if isinstance(error, CudaError) else streams.fault(self._stream)
            if code is None:
                raise
            raise self._explained(code, marked, could_locate=bool(wanted) or not can_mark) from None
        finally:
            progress.running_nodes = list
            if not context.is_destroyed:
                for event in self._events:
                    event.destroy()
                self._finish_probes()

    def _finish_probes(self) -> None:
        """Collect the probes' last data. After an interrupt, wait briefly for the launches in flight."""
        if probes := self._probes:
            context, is_whole = self._graph.context, self._progress.done == self._progress.launched
            with contextlib.suppress(CudaError), context.current():
                is_idle = is_whole or waiting.wait_until_idle(context, self._stream, _PATIENCE_SECONDS)
                probes.collect()
                if is_idle:
                    probes.fetch_values(self._stream)

    def _event(self) -> streams.TimedEvent:
        self._events.append(streams.TimedEvent())
        return self._events[-1]

    def _launch(self, launch_once: Callable[[], object], count: int) -> Generator[float, None, float]:
        """Launch `count` times in batches, and return the GPU time in seconds."""
        context, probes = self._graph.context, self._probes
        # A stop condition is tested between launches, so that the run never goes past it.
        may_stop = bool(probes and probes.may_stop)
        batches, most_in_batch = (1, 1) if may_stop else (_BATCHES_IN_FLIGHT, _MOST_IN_BATCH)
        with context.current():
            start, spare = self._event(), [self._event() for _ in range(batches)]
            start.record(self._stream)
        in_flight: deque[tuple[streams.TimedEvent, int]] = deque()
        batch, last = 1, start
        began = time.perf_counter()
        done_before = self._progress.done
        launch_seconds = float("inf")
        while True:
            with context.current():
                while in_flight and in_flight[0][0].is_done():
                    event, launches = in_flight.popleft()
                    spare.append(event)
                    self._progress.done += launches
                    launch_seconds = (time.perf_counter() - began) / (self._progress.done - done_before)
                    batch = max(1, min(int(_BATCH_SECONDS / launch_seconds), 4 * batch, most_in_batch))
                    if probes:
                        probes.collect()
                    if probes and may_stop and (stopper := probes.stopper(self._stream)):
                        self._progress.stopped_by, count = stopper, 0
                if not count and not in_flight:
                    return last.seconds_since(start)
                while count and spare:
                    launches, last = min(batch, count), spare.pop()
                    self._submit(launch_once, launches)
                    last.record(self._stream)
                    in_flight.append((last, launches))
                    count -= launches
            # Sleeping for longer than a batch takes would leave the GPU idle.
            yield min(waiting.pause_after(time.perf_counter() - began), batch * launch_seconds / 4)
            self._check()

    def _submit(self, launch_once: Callable[[], object], launches: int) -> None:
        with self._graph.bound.libraries_on(self._stream):
            for _ in range(launches):
                self._graph.bound.prepare_launch()
                launch_once()
                self._graph.replays += 1
                self._progress.launched += 1
                if self._probes:
                    self._probes.launched += 1

    def _explained(self, code: int, marked: MarkedCopy | None, could_locate: bool) -> ReplayError:
        """Build the ReplayError for a CUDA error, naming the node if markers located it."""
        nodes = marked.unfinished() if marked and streams.fault(self._stream) else []
        self._graph.faulted_nodes = tuple(nodes)
        where = describe_nodes(self._graph.snapshot, nodes[:1]) if len(nodes) == 1 else ""
        if len(nodes) > 1:
            where = f"one of {wording.listed([describe_nodes(self._graph.snapshot, [n]) for n in nodes])}"
        hint = " To learn the node, replay the next graph with locate=True, or with Debug ▸ Locate faults ticked."
        meaning = error_messages.explain(code, streams.still_works(self._stream, self._graph.context))
        message = f"The replay failed{f' in {where}' if where else ''}. {meaning}{'' if could_locate else hint}"
        return ReplayError(message, code, nodes[0] if nodes else None)


def launch(
    executable: Launcher, progress: Replay, marked_count: int, check: Callable[[], None], is_probed: bool
) -> Slices:
    """Return the sliced work of a replay.

    The first `marked_count` launches carry fault markers and are not timed. `check` runs after each pause, and may
    raise.
    """
    progress.is_emulated = executable.graph.snapshot.device == EMULATED
    probes = executable.probes if is_probed and executable.probes.by_place else None
    return _Launches(executable, progress, check, probes).run(marked_count)
