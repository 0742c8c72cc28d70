"""Turn the reports of a compiler's hooks into events, and answer the hooks' queries about the user's variables."""

import functools
import types
from collections.abc import Container, Iterator, Sequence

from cachetools import FIFOCache

from ..integrations.events import NamedValue
from ..model import events
from ..model.addresses import AddressRange
from ..model.compiled import NO_GRAPH, REPLAYED, CompiledFunction, LostOutput, Piece, Run
from ..model.findings import MOST_FAULTS
from ..model.location import Location
from ..model.snapshot import Snapshot
from ..model.source import lines_of
from ..variables import files
from ..variables.scan import follow, scan_variables
from ..variables.scope import FrameVariables, locals_of
from . import statement_names
from .hub import Hub
from .work import WorkWatcher


class CompiledCalls:
    """The watcher's implementation of `CompilerEvents`."""

    def __init__(self, hub: Hub, work: WorkWatcher) -> None:
        self._hub, self._work, self.steps, self.failed = hub, work, hub.steps, hub.failed
        self._names: FIFOCache[tuple[Location | None, CompiledFunction], str | None] = FIFOCache(MOST_FAULTS)
        # The outputs whose use torch will refuse, by the note that we append to its error.
        self._refused: FIFOCache[str, LostOutput] = FIFOCache(MOST_FAULTS)

    def users_frames(self) -> list[types.FrameType]:
        return files.users_frames()

    def locals_of(self, frame: types.FrameType) -> list[object]:
        return list(locals_of(frame, is_this_threads=True).values())

    def variables_of(self, frame: types.FrameType, code: types.CodeType, with_objects: bool) -> Iterator[NamedValue]:
        variables = FrameVariables(frame, any_call=True).current()
        names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names)
        scan = scan_variables(variables, names, only_first=True)
        ranges = {path: array.range for path, array in scan.arrays}
        for path in scan.ids if with_objects else ranges:
            holder = scan.ids.get(path.holder, 0) if path.steps else 0
            yield NamedValue(path.name, follow(variables, path), ranges.get(path), holder)

    def number_of(self, graph: object) -> int | None:
        record = self._hub.graph_of(graph)
        return record.number if record else None

    def allocations_of(self, graph: int | None) -> list[AddressRange]:
        record = None if graph is None else self._hub.graphs.get(graph)
        return record.allocated.ranges if record else []

    def compiled_call(
        self,
        function: CompiledFunction,
        place: Location | None,
        runs: Sequence[Run],
        pieces: tuple[Piece, ...],
        launches: int = 0,
    ) -> None:
        outcomes = {run.outcome for run in runs}
        if outcomes - {REPLAYED, NO_GRAPH}:
            self.steps.setting_up()
        elif REPLAYED not in outcomes and launches:
            self.steps.ran_without_graph(place)
        self._work.happened(lambda origin: events.CompiledCall(origin, function, runs, pieces, launches), place)

    def lost_output_read(
        self, lost: LostOutput, ids: tuple[int, ...], operator: str | None, place: Location | None
    ) -> None:
        """Report a read of an overwritten output. The name is looked up only once for a fault in a loop."""
        if (key := (place, lost.given_by.function)) not in self._names:
            self._names[key] = statement_names.users_name_of(ids, outermost=operator is None)
        if lost.torch_raises:
            for note in [note for note, refused in self._refused.items() if refused[1:] == lost[1:]]:
                del self._refused[note]
        self._report_read(lost._replace(name=self._names[key]), operator, place)

    def will_raise_for(self, lost: LostOutput) -> None:
        self._refused[lost.note] = lost

    def program_raised(self, error: BaseException, place: Location | None) -> None:
        """Report a stale output from torch's error, since torch refuses a view or a `print` before any hook runs."""
        text = error.args[0] if isinstance(error, RuntimeError) and error.args else None
        if type(text) is str and (note := next((note for note in self._refused if note in text), None)):
            self._report_read(self._refused.pop(note), "", place)

    def _report_read(self, lost: LostOutput, operator: str | None, place: Location | None) -> None:
        operator = operator and events.plain_name(operator)
        overwriter = self._hub.graphs.get(-1 if lost.overwritten_by.graph is None else lost.overwritten_by.graph)
        graph = overwriter.id if overwriter else events.GraphId(-1, lost.overwritten_by.function.label)
        read = functools.partial(events.LostOutputRead, output=lost, operator=operator, graph=graph)
        self._work.happened(read, place)

    def forget(self) -> None:
        self._names.clear()
        self._refused.clear()


def show_as_users_code(snapshot: Snapshot, function: CompiledFunction, generated: Container[str | None]) -> None:
    """Replace the source of a graph that torch captured with the user's lines that its kernels came from."""
    if function.place is None or function.place.file is None:
        return
    snapshot.file, lines = function.place.file, {function.place.line}
    for node in snapshot.nodes:
        # A stack that still passes through a generated file could not be traced back.
        frames = node.get("frames", ())
        origin = frames[-1] if frames[1:] and not any(frame.file in generated for frame in frames) else None
        places = [origin] if origin else []
        node["frames"] = (*(() if origin and origin.file == snapshot.file else [function.place]), *places)
        node["line"] = node["frames"][0].line
        node.pop("stack", None)
        lines.add(node["frames"][0].line)
    snapshot.source = lines_of(snapshot.file, sorted(lines))
