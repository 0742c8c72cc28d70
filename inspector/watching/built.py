"""Make the record of a graph that was built node by node, or changed after its capture, when it is instantiated."""

import types
from collections.abc import Callable, Mapping
from typing import NoReturn

from ..capturing.memory.address_space import AddressSpace
from ..capturing.memory.evidence import Evidence
from ..capturing.observer import Observed
from ..capturing.stacks import users_part
from ..driver import availability, graphs
from ..driver.context import Context
from ..driver.walk import GraphWalk, context_of
from ..errors import InspectorError
from ..graphs.graph_record import GraphRecord
from ..integrations.events import CaptureSource, FinishedCapture
from ..integrations.observations import Observations
from ..model.findings import Gap
from ..model.location import Location, Stack, cell_name
from ..model.snapshot import Snapshot
from ..model.source import lines_of
from ..variables.files import MOST_FRAMES, place_of, users_frames
from ..variables.reads.log import Read
from ..variables.scan import Scan, scan_variables
from ..variables.scope import FrameVariables
from ..variables.usage import UnknownUsage
from .capture import watched_owner

_NO_CODE = "A graph was built or changed node by node, so not-replayed and frozen-value cannot run on it."


def record_of_built(
    finished: FinishedCapture,
    capture_source: CaptureSource,
    frame: types.FrameType,
    walk: GraphWalk,
    stacks: Mapping[int, Stack],
    is_graph_allocation: Callable[[int], bool],
) -> tuple[GraphRecord, Callable[[], object], Scan]:
    """Return the graph's record, its release function and the variables around it.

    `frame` instantiates the graph, `walk` is of the graph itself, and `stacks` has the frames that added each node.
    """
    context = context_of(walk.graph) or Context.choose(None)
    site = place_of(frame)
    handle = finished.handles(finished.graph)[0]
    node_stacks = [stacks.get(node["handle"], ()) for _, node in walk.graph.nodes(data=True)]
    with context.relaxed_capture_mode():
        # Cloning unloaded code would crash the process.
        clone = graphs.clone(handle) if all(function.symbol for function in walk.functions.values()) else None
        owner, release = watched_owner(finished, capture_source, context, clone)
        walk = GraphWalk(clone) if clone else walk
        snapshot = Snapshot(walk.graph, availability.device_name(context.device), "graph", file=site.file)
        _place_nodes(snapshot, site, node_stacks)
        variables = _variables_around(frame)
        found = scan_variables(variables, ())
        if capture_source.keeps_operands:
            found.arrays[:] = [(path, array._replace(owner=None)) for path, array in found.arrays]
        usage = UnknownUsage(reads=dict.fromkeys(variables.current()))
        evidence = Evidence(usage, found, found, Observations(lambda stream: None), AddressSpace())
        evidence.variables = variables
        evidence.is_graph_allocation = is_graph_allocation
        observed = Observed.of(snapshot, walk, evidence, False, {}, [Gap(_NO_CODE, "limit")])
    record = GraphRecord(observed, context, variables, owner=owner, capture_source=capture_source, site=site)
    record.rerun = _NoCode()
    return record, release, found


class _NoCode:
    """The stand-in for a `Rerun`, for a graph that has no code to run again."""

    objects_read: list[Read] = []

    def program(self) -> NoReturn:
        raise InspectorError("it was built node by node, so it has no code to run eagerly")


def _variables_around(frame: types.FrameType) -> FrameVariables:
    """Collect the variables of a frame and its callers, any of which may have been passed to a helper."""
    variables = FrameVariables(frame, any_call=True)
    variables.remember_locals()
    known = set(variables.current())
    for caller in users_frames()[:MOST_FRAMES]:
        theirs, code = FrameVariables(caller, any_call=True), caller.f_code
        theirs.remember_locals()
        names = {*code.co_varnames, *code.co_cellvars, *code.co_names}.intersection(theirs.current()) - known
        variables.foreign.update({name: theirs.root(name) for name in sorted(names)})
        known |= names
    return variables


def _place_nodes(snapshot: Snapshot, site: Location, stacks: list[Stack]) -> None:
    """Give each node its line in the instantiating file. A node that was added unseen takes its parent's line."""
    snapshot.cell = cell_name(site.file or "")
    for node, stack in zip(snapshot.nodes, stacks, strict=True):
        holder = None if node["parent"] is None else snapshot.nodes[node["parent"]]
        if start := [at for at, place in enumerate(stack) if place.file == site.file]:
            node["line"], node["frames"] = stack[start[-1]].line, stack[start[-1] :]
            node["stack"] = tuple(map(str, users_part(node["frames"])))
        elif holder and "frames" in holder:
            node["line"], node["frames"] = holder["line"], holder["frames"]
    lines = [site.line, *(node["line"] for node in snapshot.nodes if node["line"])]
    snapshot.source = lines_of(site.file, sorted(lines))
