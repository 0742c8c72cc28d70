"""Probes on a live graph, which record a value and its statistics in each replay and can stop a run."""

import functools
import math
import weakref
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..capturing import releases
from ..capturing.intermediates import GraphValue
from ..capturing.options import check_count
from ..driver import graphs, memory, probe_table
from ..driver.api import CudaError
from ..driver.probe_table import ProbeTable, Site
from ..errors import InspectorError, OptionError
from ..integrations.values import Array
from ..model import wording
from ..model.nodes import handle_of
from ..model.probes import ProbeHistory, ProbePlot
from .graph_record import GraphRecord
from .numbers import as_numbers
from .values import Where, find_value

Stop = str | Callable[[np.ndarray], object] | None
# The table needs more rows than there can be launches in flight.
_ROWS = 512
_REPLAYS_SHOWN = 3


class Stats(NamedTuple):
    """A probed value's statistics in one replay.

    The extremes and mean cover finite values, and are NaN if there are none.
    """

    replay: int
    min: float
    max: float
    mean: float
    nans: int
    infs: int

    def __str__(self) -> str:
        extent = f"{self.min:.4g}" if self.min == self.max else f"{self.min:.4g} to {self.max:.4g}"
        parts = [] if math.isnan(self.min) else [extent]
        parts += [wording.count(count, noun) for count, noun in ((self.nans, "NaN"), (self.infs, "Inf")) if count]
        return f"replay {self.replay:,}: {', '.join(parts)}"


class Probe:
    """A record of one value in every replay since `LiveGraph.probe`. Its data stays readable after `remove`."""

    def __init__(self, where: Where, keep: int, stop: Stop, remove: Callable[["Probe"], None]) -> None:
        check_count("keep", keep, 1)
        if not (stop is None or callable(stop) or (isinstance(stop, str) and stop == "nan")):
            raise OptionError('A probe\'s `stop` is "nan", or a function that is given the array.')
        self.where = where
        self.keep = keep
        self.stop = stop
        self._remove = remove
        self.name = str(where)
        self.node: int | None = None
        self.stats: list[Stats] = []
        self.stopped_at: int | None = None
        self._kept: deque[tuple[int, np.ndarray]] = deque(maxlen=keep)

    @property
    def values(self) -> list[np.ndarray]:
        """Return the values from the last `keep` replays, oldest first. bfloat16 is widened to float32."""
        return [value for _, value in self._kept]

    @property
    def replays(self) -> list[int]:
        """Return the replay number of each entry in `values`."""
        return [replay for replay, _ in self._kept]

    def remove(self) -> None:
        self._remove(self)

    @property
    def mention(self) -> str:
        return f"`{self.name}`" if isinstance(self.where, str) else self.name

    @property
    def latest(self) -> str:
        return "; ".join(map(str, self.stats[-_REPLAYS_SHOWN:]))

    def plot(self) -> ProbePlot:
        history, columns = ProbeHistory(1), np.array(self.stats).reshape(-1, len(Stats._fields), 1)
        replays, low, high, _, nans, infs = columns.swapaxes(0, 1)
        history.add(replays[:, 0], low, high, nans, infs)
        return history.plot(0, self.name, self.node)

    def __repr__(self) -> str:
        return f"<Probe on {self.mention}: {self.latest or 'no replay yet'}>"


class _Slots:
    """The device memory into which a probe's last values are copied."""

    def __init__(self, record: GraphRecord, array: Array, keep: int) -> None:
        nbytes = math.prod(array.shape or ()) * probe_table.TYPES[array.dtype or ""][1]
        try:
            self.first = Array(memory.allocate(nbytes * keep), nbytes, array.dtype, array.shape)
        except CudaError as error:
            needed = f"{wording.count(keep, 'copy')} of {wording.size(nbytes)}"
            raise InspectorError(
                f"The GPU has no room for {needed} ({error}). Give the probe a lower `keep`."
            ) from None
        _free_with(self, record, functools.partial(memory.free, self.first.address))


def _free_with(holder: object, record: GraphRecord, free: Callable[[], None]) -> None:
    weakref.finalize(holder, releases.release_later, record.context, record.stream, free).atexit = False


def obstacle(value: GraphValue) -> str | None:
    """Return the reason why the probe kernel cannot read a value, or None if it can."""
    array = value.array
    if array.dtype is None or array.shape is None:
        return "its type is not known"
    if array.dtype not in probe_table.TYPES:
        return f"probes do not read {array.dtype}"
    if array.strides and len(array.strides) > probe_table.MOST_DIMENSIONS:
        return f"it is a strided view of more than {probe_table.MOST_DIMENSIONS} dimensions"
    if array.on_host:
        return "it is in host memory"
    return None if array.nbytes else "it is empty"


def site_of(value: GraphValue, after: list[int]) -> Site:
    """Describe a value to the probe kernel. `after` has the handles of the nodes that produce it."""
    array = value.array
    return Site(array.address, array.dtype or "", array.shape or (), array.strides, None if value.is_lasting else after)


class Probes:
    """The probes of one executable. The graph's context must be current."""

    def __init__(self) -> None:
        self.by_place: dict[Where, Probe] = {}
        self._slots: dict[Probe, _Slots] = {}
        # `prepare` builds the table on demand, and adding or removing a probe discards it.
        self.table: ProbeTable | None = None
        # The counters give the last replay that was launched, and the last whose statistics were collected.
        self.launched = self._collected = 0

    @property
    def may_stop(self) -> bool:
        return any(probe.stop for probe in self.by_place.values())

    def add(self, record: GraphRecord, probe: Probe) -> None:
        """Add a probe, replacing any other at the same place."""
        value = find_value(record, probe.where)
        why = obstacle(value)
        if not value.is_lasting and any(record.snapshot.nodes[node]["parent"] is not None for node in value.after):
            why = "it is made inside a child graph"
        if not any(buffer.range.overlaps(value.array.range) for buffer in record.snapshot.buffers):
            why = "no node of the graph uses it"
        if why:
            raise OptionError(f"Cannot probe `{value.name}`, because {why}.")
        slots = _Slots(record, value.array, probe.keep)
        self.remove(self.by_place.get(probe.where))
        probe.name, probe.node = value.name, value.node
        self.by_place[probe.where] = probe
        self._slots[probe] = slots
        self.table = None

    def remove(self, probe: Probe | None) -> None:
        if probe in self._slots:
            del self._slots[probe], self.by_place[probe.where]
            self.table = None

    def move_to(self, record: GraphRecord) -> list[Probe]:
        """Move the probes to an updated graph and clear their data. Return those that have no place in it."""
        lost = []
        for probe in list(self.by_place.values()):
            self.remove(probe)
            try:
                self.add(record, probe)
            except InspectorError:
                lost.append(probe)
            else:
                probe.stats, probe.stopped_at = [], None
                probe._kept.clear()
        return lost

    def prepare(self, record: GraphRecord) -> ProbeTable:
        """Return the probe table, ready for a run of replays."""
        if self.table is None:
            self.table = ProbeTable(record.context, len(self.by_place), _ROWS)
            _free_with(self.table, record, self.table.free)
            self.launched = -1
        # Stepping through the graph counts as a replay, but does not run the probes.
        if self.launched != record.replays:
            self.table.done.value = self.launched = self._collected = record.replays
        return self.table

    def add_to(self, record: GraphRecord, clone: int) -> None:
        sites = []
        for probe in self.by_place.values():
            value = find_value(record, probe.where)
            nodes = () if value.is_lasting else (record.snapshot.nodes[number] for number in value.after)
            site = site_of(value, [graphs.find_in_clone(clone, handle_of(node)) for node in nodes])
            sites.append(site._replace(keep=probe.keep, kept=self._slots[probe].first.address))
        self.prepare(record).add_to(clone, sites)

    def collect(self) -> None:
        """Collect the statistics of the finished replays, without waiting for the GPU."""
        if self.table is None or (done := self.table.done.value) == self._collected:
            return
        rows = self.table.rows(self._collected + 1, done)
        self._collected = done
        low, high = probe_table.extremes(rows)
        infs = rows["positive_infs"] + rows["negative_infs"]
        sizes = np.array([math.prod(self._slots[probe].first.shape or ()) for probe in self.by_place.values()])
        with np.errstate(all="ignore"):
            mean = rows["sum"] / (sizes - rows["nans"] - infs)
        columns = [column.T.tolist() for column in (rows["replay"], low, high, mean, rows["nans"], infs)]
        for probe, *own in zip(self.by_place.values(), *columns, strict=True):
            probe.stats += map(Stats, *own)

    def fetch_values(self, stream: int) -> None:
        """Copy the kept values to the host. The stream must be idle."""
        for probe in self.by_place.values():
            self._fetch(probe, stream)

    def _fetch(self, probe: Probe, stream: int) -> None:
        first = self._slots[probe].first
        fetched = probe._kept[-1][0] if probe._kept else 0
        for stats in probe.stats[-probe.keep :]:
            if stats.replay > max(fetched, probe.stats[-1].replay - probe.keep):
                address = first.address + (stats.replay - 1) % probe.keep * first.nbytes
                probe._kept.append((stats.replay, as_numbers(first, memory.read(address, first.nbytes, stream))))

    def stopper(self, stream: int) -> Probe | None:
        """Return the earliest probe in the graph whose stop condition holds in the replay that just finished."""
        stopping = []
        for probe in self.by_place.values():
            if callable(probe.stop):
                self._fetch(probe, stream)
                holds = bool(np.any(probe.stop(probe._kept[-1][1].copy())))  # type: ignore[call-overload]
            else:
                holds = bool(probe.stop and (probe.stats[-1].nans or probe.stats[-1].infs))
            if holds:
                probe.stopped_at = probe.stats[-1].replay
                stopping.append(probe)
        return min(stopping, key=lambda probe: -1 if probe.node is None else probe.node, default=None)
