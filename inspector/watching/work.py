"""Turn the eager work around the graphs into events: operators, kernels, waits and collectives."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ..graphs.checker import refusal
from ..graphs.graph_record import GraphRecord
from ..integrations.events import ArrayAccess
from ..integrations.values import Array
from ..model import events
from ..model.addresses import AddressRange
from ..model.collectives import Collective, Group
from ..model.findings import Finding
from ..model.location import Location
from ..rules import batch_mismatch, no_value_yet
from ..rules.silencing import is_silenced
from ..variables.files import innermost_users_frame, source_frame, users_place, work_place
from ..variables.reads.log import Read
from . import statement_names
from .block_reuse import BlockReuse
from .hub import Hub, shielded
from .kept_outputs import KeptOutputs
from .one_sided import EagerLines
from .pinned_writes import PinnedWrites
from .reassigned_outputs import ReassignedOutputs
from .stamps import Stamps


class WorkWatcher:
    """The watcher's implementation of `WorkEvents`."""

    def __init__(self, hub: Hub, stamps: Stamps) -> None:
        self.hub, self._stamps, self._kept = hub, stamps, KeptOutputs(hub, stamps)
        self.at_risk, self.steps, self.failed, self.shield = hub.memory.at_risk, hub.steps, hub.failed, hub.shield
        self.eager_lines, self.block_reuse, self.pinned_writes = EagerLines(), BlockReuse(hub), PinnedWrites(hub)
        self.reassigned = ReassignedOutputs(hub)
        # The names through which the program refills inputs, in order of discovery, and how many of them each graph has
        # taken. Each statement is examined once for each address.
        self._refill_names: list[tuple[Array, Read]] = []
        self._names_taken: weakref.WeakKeyDictionary[GraphRecord, int] = weakref.WeakKeyDictionary()
        self._refills_seen: set[tuple[Location | None, int]] = set()
        # The name that a finding used, by value and place, so that a fault in a loop is examined only once.
        self._names: weakref.WeakKeyDictionary[events.OutputValue, dict[Any, str | None]] = weakref.WeakKeyDictionary()

    @property
    def tracks_host_memory(self) -> bool:
        return bool(self.hub.memory.host_users)

    def forget(self) -> None:
        self._refill_names.clear()
        self._refills_seen.clear()
        self._names_taken.clear()

    def before_replay(self, graph: GraphRecord, history: events.GraphHistory) -> None:
        if history.memory is None:
            return
        self._kept.before_replay(graph, history)
        if self._refill_names and (taken := self._names_taken.get(graph, 0)) < len(self._refill_names):
            self._names_taken[graph] = len(self._refill_names)
            for array, read in self._refill_names[taken:]:
                if history.memory.used.overlaps(*array.range) and (
                    buffers := graph.dependencies.inputs_in(array.range)
                ):
                    graph.dependencies.guarded.add_refill_name(read, array, buffers)

    def launched(self, address: int, nbytes: int, kind: int | None) -> None:
        """Count an operator. Every operator comes here, so this takes no lock and makes few objects."""
        if self.hub.is_captured_work():
            return
        if (frame := source_frame(sys._getframe(2))) is None:
            self.steps.count(None, kind)
            return
        place = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
        self.steps.count(place, kind)
        if own := innermost_users_frame(frame):
            self.eager_lines.launched.add((own.f_code.co_filename, own.f_lineno))
        if address:
            self.hub.shadow.allocated(address, nbytes, place)

    @shielded
    def touching(self, operator: str, stream: int | None, touches: list[ArrayAccess]) -> events.OutputValue | None:
        hub = self.hub
        if hub.is_captured_work():
            return None
        hub.drop_destroyed_graphs()
        origin, accesses = hub.origin(stream, place=work_place()), []
        for touch in touches:
            value = hub.memory.output_in(touch.array, hub.shadow) if touch.view is not None else None
            kept = self._kept.judge(touch, value, origin.place) if value else None
            # A kept view's base is the graph's own output, which is not what the program kept.
            ids = (id(touch.view),) if kept and not kept.is_certain else (id(touch.view), id(touch.base))
            name = functools.partial(self._name_of, origin.place, value, ids)
            span = touch.array.range
            is_contiguous = not touch.array.strides
            accesses.append(
                events.Access(span, touch.reads, touch.writes, touch.array.on_host, value, kept, name, is_contiguous)
            )
            if touch.reads:
                self.reassigned.read(touch.array, value)
            if touch.array.on_host and not touch.writes and stream is not None:
                self.pinned_writes.copying_from(touch.array)
            if touch.writes and not touch.reads and (origin.place, span.address) not in self._refills_seen:
                self._note_refill_names(origin.place, span)
        repeats = self._kept.repeats_among(touches, accesses, origin.place) if touches[1:] else []
        values = (access.value for access in accesses if access.reads and access.value)
        unset = next((value for value in values if hub.shadow.has_no_value(value)), None)
        if hub.has_graph_allocations:
            for touch in touches:
                if graph := hub.unlaunched_allocator_of(touch.array.address):
                    self._report_early_use(graph, touch.array.address, operator, is_allocation=True)
        hub.emit(
            events.OperatorRan(origin, events.plain_name(operator), accesses, repeats, operator.startswith("aten."))
        )
        return unset

    @shielded
    def unset_value_read(self, value: events.OutputValue, operator: str) -> None:
        if graph := self.hub.graphs.get(value.producer.id.number):
            self._report_early_use(graph, value.range.address, operator, is_allocation=False)

    def _report_early_use(self, graph: GraphRecord, address: int, operator: str, is_allocation: bool) -> None:
        self.hub.families.name_graphs()
        found = no_value_yet.early_use(
            graph.snapshot, address, events.plain_name(operator), users_place(), is_allocation
        )
        self.hub.report([finding for finding in found if not is_silenced(finding)], graph)

    def _name_of(self, place: Location | None, value: events.OutputValue | None, ids: tuple[int, ...]) -> str | None:
        known = self._names.setdefault(value, {}) if value else {}
        if place not in known:
            known[place] = statement_names.users_name_of(ids)
        return known[place]

    def _note_refill_names(self, place: Location | None, span: AddressRange) -> None:
        """Record the names that refill an input. Reassigning one is a fault, though the captured code never saw it."""
        self._refills_seen.add((place, span.address))
        for frame in statement_names.refilling_frames(sys._getframe(1)):
            self._refill_names += statement_names.names_covering(frame, span)

    @shielded
    def handed_out(self, view: object, array: Array) -> None:
        if value := self.hub.memory.value_of(array):
            self._stamps.handed_out(view, value, array.range)

    @shielded
    def broadcast_into(self, graph: object, given: tuple[int, ...], static: tuple[int, ...]) -> None:
        if record := self.hub.graph_of(graph):
            finding = batch_mismatch.finding(record.snapshot.name, given, static, users_place())
            self.hub.report([] if is_silenced(finding) else [finding], record)

    @shielded
    def happened(self, event: Callable[[events.Origin], events.Event], place: Location | None) -> None:
        if not self.hub.is_captured_work():
            self.hub.emit(made := event(self.hub.origin(None, place=place)))
            for log in self.hub.logs:
                log.usage.see(made)

    @shielded
    def joined(self, world: str, rank: int, size: int) -> None:
        self.hub.rank = rank
        self.hub.emit(events.Joined(self.hub.origin(None), world, size))

    @shielded
    def collective_launching(self, collective: Collective, stream: int | None) -> None:
        self.hub.emit(events.CollectiveRan(self.hub.origin(stream, place=users_place()), collective))

    def destroying_group(self, group: Group) -> None:
        __tracebackhide__ = True
        if errors := self._check_destruction(group):
            raise refusal("", errors)

    @shielded
    def _check_destruction(self, group: Group) -> list[Finding]:
        hub = self.hub
        hub.drop_destroyed_graphs()
        found = hub.emit(events.GroupDestroyed(hub.origin(None, place=users_place()), group, not sys.exception()))
        return [finding for finding in found if any(log.halts_for(finding) for log in hub.logs)]

    @shielded
    def event_recorded(self, event: int, stream: int) -> None:
        self.hub.shadow.see(events.EventRecorded(self.hub.origin(stream), event))

    @shielded
    def event_awaited(self, event: int, stream: int | None = None) -> None:
        see = self.pinned_writes.host_waited if stream is None else self.hub.shadow.see
        see(events.EventAwaited(self.hub.origin(stream), event))

    @shielded
    def synchronized(self, stream: int | None = None) -> None:
        self.pinned_writes.host_waited(events.Synchronized(self.hub.origin(stream)))
        if own := innermost_users_frame(sys._getframe(1)):
            self.eager_lines.waited.add((own.f_code.co_filename, own.f_lineno))
