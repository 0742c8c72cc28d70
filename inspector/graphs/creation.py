"""Create a graph's record by capturing or adopting it, and create it again for an update."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from ..analysis.diff import Diff
from ..capturing import releases
from ..capturing.bound_stream import BoundStream
from ..capturing.capture import run_capture
from ..capturing.memory.address_space import AddressSpace
from ..capturing.memory.evidence import Evidence
from ..capturing.observer import Observed
from ..capturing.options import Options
from ..capturing.program import Program
from ..driver import availability, graphs
from ..driver.context import Context
from ..driver.walk import GraphWalk, context_of
from ..errors import InspectorError, OptionError
from ..integrations.observations import Observations
from ..integrations.owners import Owner
from ..model.findings import Gap
from ..model.location import Location
from ..model.snapshot import Snapshot
from ..variables.scan import scan_variables
from ..variables.scope import Variables
from ..variables.usage import UnknownUsage
from .graph_record import GraphRecord

_UNWATCHED = (
    "The capture was not watched, so what died before now cannot be seen, and escaped-work, not-replayed, "
    "frozen-value and no-value-yet cannot run. To watch it, run %cudagraph_watch or cgi.watch() before it."
)


class Candidate(NamedTuple):
    """A newly made graph. If an update refuses it, `undo` restores the user's state.

    `undo` returns a sentence about anything that it could not restore, or an empty string.
    """

    graph: GraphRecord
    undo: Callable[[], str] = str


def capture_graph(program: Program, options: Options, context: Context | None = None) -> Candidate:
    __tracebackhide__ = True
    made = run_capture(program, options, options.name or program.name, context)
    first_line = min(program.source, default=1)
    record = GraphRecord(
        made.observed,
        made.bound.context,
        program.variables,
        own_handle=made.handle,
        bound=made.bound,
        program=program,
        output=made.output,
        site=Location(program.file, first_line, program.name),
    )
    return Candidate(record, made.undo)


def remake(record: GraphRecord, options: Options, variables: Variables) -> Candidate:
    """Capture or adopt the same graph again. `variables` are the caller's."""
    __tracebackhide__ = True
    if record.program:
        return capture_graph(record.program, options, record.context)
    assert record.owner
    new = adopt_graph(record.owner, variables, options, earlier=record)
    if record.owner.launch and not Diff(record.snapshot, new.snapshot).is_empty:
        # The owner's own executable still has the graph as it was.
        new.owner = dataclasses.replace(record.owner, launch=None)
    return Candidate(new)


def adopt_graph(
    owner: Owner, variables: Variables, options: Options, earlier: GraphRecord | None = None
) -> GraphRecord:
    """Read another library's graph, through a clone if possible.

    Memory that `earlier` retains stays retained if the new graph uses it.
    """
    if obstacle := availability.obstacle():
        raise InspectorError(f"The graph cannot be read, because {obstacle.reason}. {obstacle.fix}")
    releases.flush()
    context = Context.choose(None)
    with context.relaxed_capture_mode():
        if not graphs.exists(owner.handle()):
            raise OptionError(f"This {owner.library} graph has been destroyed, or was never captured.")
        walk = GraphWalk(owner.handle())
        context = context_of(walk.graph) or context
    bound = BoundStream(options, owner.packages, context)
    with context.relaxed_capture_mode(), contextlib.ExitStack() as on_failure:
        on_failure.callback(bound.release_later)
        # The owner may change its graph at any time, but a clone keeps matching the snapshot.
        clone = graphs.clone(owner.handle()) if all(function.symbol for function in walk.functions.values()) else None
        if clone is not None:
            on_failure.callback(graphs.destroy, clone)
            walk = GraphWalk(clone)
        snapshot = Snapshot(walk.graph, bound.device_name, options.name or "graph")
        observed = Observed.of(
            snapshot, walk, _evidence(owner, variables), options.retain, {}, [Gap(_UNWATCHED, "limit")]
        )
        observed.dependencies.bindings.note(variables, None)
        if earlier:
            observed.dependencies.inherit(earlier.dependencies)
        adopted = GraphRecord(observed, context, variables, own_handle=clone, bound=bound, owner=owner)
        on_failure.pop_all()
    return adopted


def _evidence(owner: Owner, variables: Variables) -> Evidence:
    found, space = scan_variables(variables, ()), AddressSpace()
    # Arrays in the graph's own pool were made by its capture, so they are not inputs.
    earlier = [
        (path, array)
        for path, array in found.arrays
        if not owner.pools or space.pool_at(array.address) not in owner.pools
    ]
    usage, seen = UnknownUsage(reads=dict.fromkeys(variables.current())), Observations(lambda stream: None)
    return Evidence(
        usage, dataclasses.replace(found, arrays=earlier), found, seen, space, owner.pools, variables=variables
    )
