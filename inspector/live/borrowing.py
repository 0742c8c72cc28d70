"""Read a graph that was made elsewhere. Its handle is never changed or destroyed: the work is done on a clone."""

import dataclasses

from ..analysis.diff import Diff
from ..driver import availability, graphs
from ..driver.context import Context
from ..driver.walk import Walk, context_of
from ..errors import InspectorError, OptionError
from ..frameworks import pytorch
from ..frameworks.owners import Owner
from ..frameworks.session import Observations
from ..model.snapshot import Snapshot
from . import resources
from .memory.evidence import Evidence, block_finder, is_within
from .memory.ledger import Ledger
from .memory.scan import Scan, scan_variables
from .options import Options
from .placement import Placement
from .program import Variables
from .recorder import idle_kernel_notes
from .recording import Recording
from .usage import Usage


def borrow(owner: Owner, variables: Variables, options: Options, local_names: dict[str, object]) -> Recording:
    if obstacle := availability.obstacle():
        raise InspectorError(f"The graph cannot be read, because {obstacle.reason}. {obstacle.fix}")
    resources.flush()
    context = Context.choose(None)
    with context.unobtrusive():
        if not graphs.exists(owner.handle()):
            raise OptionError(f"This {owner.library} graph has been destroyed, or was never captured.")
        walk, number = Walk(owner.handle()), graphs.number_of(owner.handle())
        context = context_of(walk.graph) or context
    recording = Recording(Placement(options, set(), context), owner=owner, owners_number=number)
    try:
        with context.unobtrusive():
            _read(recording, owner, walk, variables, options, local_names)
    except BaseException:
        recording.release_after()
        raise
    return recording


def borrow_again(
    previous: Recording, owner: Owner, variables: Variables, options: Options, local_names: dict[str, object]
) -> Recording:
    """For an update. What `previous` holds stays held, as far as the new graph uses it."""
    new = borrow(owner, variables, options, local_names)
    assert previous.ledger and new.ledger
    new.ledger.inherit(previous.ledger)
    if owner is previous.owner and owner.launch and Diff(previous.snapshot, new.snapshot).summary() != "no change":
        # The owner's own executable still has the graph as it was.
        new.owner = dataclasses.replace(owner, launch=None)
    return new


def _read(
    recording: Recording,
    owner: Owner,
    walk: Walk,
    variables: Variables,
    options: Options,
    local_names: dict[str, object],
) -> None:
    # The owner may change its graph at any time. A clone stays what was walked.
    if all(function.symbol for function in walk.functions.values()):
        recording.graph = graphs.clone(owner.handle())
    walk = walk if recording.graph is None else Walk(recording.graph)
    snapshot = recording.snapshot = Snapshot(walk.graph, recording.placement.device_name, options.name or "graph")
    snapshot.notes += idle_kernel_notes(snapshot)
    pool = pytorch.pool_ranges(owner.torch_pool) if owner.torch_pool else []
    found = scan_variables(variables, (), local_names)
    usage = Usage(reads=dict.fromkeys([*variables, *local_names]), is_guess=True)
    seen, blocks = Observations(lambda stream: None), block_finder(recording.placement.sessions)
    evidence = Evidence(usage, _without_pool(found, pool), found, seen, pool=pool, block_at=blocks)
    recording.ledger = Ledger(snapshot, evidence, walk.functions, options.retain)
    recording.ledger.skipped.append(
        "The capture was not watched, so escaped-work, not-replayed, frozen-value and no-value-yet cannot run."
    )
    recording.ledger.bindings.note(variables, None)


def _without_pool(found: Scan, pool: list[tuple[int, int]]) -> Scan:
    """What lives in the graph's own pool was made by its capture."""
    earlier = [each for each in found.arrays if not any(is_within(each[1].address, span) for span in pool)]
    return dataclasses.replace(found, arrays=earlier)
