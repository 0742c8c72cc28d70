"""Capture a program: prepare, warm up, record, and learn what the graph depends on."""

from collections.abc import Callable
from dataclasses import dataclass

from ..analysis.uncomputed import Uncomputed
from ..driver import kernels, streams
from ..driver.context import Context
from ..frameworks.session import Frontier, Observations
from ..model.snapshot import Snapshot
from . import failure, resources
from .memory.contents import ContentCheck
from .memory.evidence import Evidence, block_finder
from .memory.ledger import Ledger
from .memory.scan import Scan, scan_variables
from .options import Options
from .placement import Placement
from .program import MISSING, Program
from .recording import Recording, unlaunched
from .take import Take
from .undo import Undo
from .usage import Usage


@dataclass
class Outcome:
    """`restore_names` puts the user's names back as they were, for when this recording will not be used after all."""

    recording: Recording
    output: object = None
    restore_names: Callable[[], None] = lambda: None


def record(program: Program, options: Options, name: str, context: Context | None = None) -> Outcome:
    resources.flush()
    usage = Usage.of(program)
    recording = Recording(Placement(options, usage.imports, context))
    try:
        with recording.placement.running_cell():
            _warm_up(program, usage, recording.placement, options.warmup)
            return _record(recording, program, usage, options, name)
    except BaseException:
        recording.release_after()
        resources.flush()
        raise


def _warm_up(program: Program, usage: Usage, placement: Placement, runs: int) -> None:
    _detach_old_results(program, usage, placement)
    for _ in range(runs):
        placement.wait_until_idle()
        program.call()
        placement.wait_until_idle()
        _detach_old_results(program, usage, placement)


def _detach_old_results(program: Program, usage: Usage, placement: Placement) -> None:
    for name in usage.assigns:
        for session in placement.sessions:
            if (value := program.variables.get(name)) is not MISSING:
                program.variables.set(name, session.detached(value))


def _frontier(stream: int) -> Frontier | None:
    state = streams.capture_state(stream)
    return state.frontier if state else None


def _record(recording: Recording, program: Program, usage: Usage, options: Options, name: str) -> Outcome:
    placement, variables = recording.placement, program.variables
    before = scan_variables(variables, usage.names)
    undo = Undo(variables, usage, before)
    with placement.context.unobtrusive():
        contents = ContentCheck(placement.context, placement.own_stream, before, usage)
    seen = Observations(_frontier, options.ops)
    take = Take(program, placement, options.mode, seen, before.generators)
    try:
        try:
            take.run()
        finally:
            recording.graph = take.graph
        snapshot = recording.snapshot = _snapshot(take, program, placement, name)
        if take.graph is None:
            raise failure.exception_for(take, program, placement, snapshot, before.autograd_holders)
        usage.add_calls(take.lines.called.items())
        after = scan_variables(variables, usage.names, {f"{name}.output": take.output})
        with placement.context.unobtrusive():
            _take_stock(recording, take, _evidence(usage, before, after, seen, placement), contents, options.retain)
        assert recording.ledger
        recording.ledger.bindings.note(variables, None)
    except BaseException:
        undo.restore(only_arrays=True)
        raise
    finally:
        for session in placement.sessions:
            session.hide_unwritten_state()
        take.error = None
    unlaunched.add(recording)
    return Outcome(recording, take.output, undo.restore)


def _snapshot(take: Take, program: Program, placement: Placement, name: str) -> Snapshot:
    snapshot = Snapshot(device=placement.device_name, name=name, source=program.source)
    if take.walk is None:
        return snapshot
    snapshot.graph = take.walk.graph
    take.lines.annotate(snapshot)
    return snapshot


def idle_kernel_notes(snapshot: Snapshot) -> list[str]:
    return Uncomputed(snapshot, kernels.computing_nothing(snapshot)).notes


def _evidence(usage: Usage, before: Scan, after: Scan, seen: Observations, placement: Placement) -> Evidence:
    pool = [each for session in placement.sessions for each in session.pool_ranges()]
    return Evidence(usage, before, after, seen, pool=pool, block_at=block_finder(placement.sessions))


def _take_stock(recording: Recording, take: Take, evidence: Evidence, contents: ContentCheck, retain: bool) -> None:
    assert take.walk
    snapshot = recording.snapshot
    ledger = recording.ledger = Ledger(snapshot, evidence, take.walk.functions, retain)
    usage, written = evidence.usage, {array[:2] for array in evidence.seen.escaped}
    escaped = [*contents.changed(), *(path for path, array in evidence.after.arrays if array[:2] in written)]
    ledger.escaped = {path.name: usage.assigns.get(path.root) or usage.reads.get(path.root) for path in escaped}
    ledger.skipped = contents.skipped
    snapshot.notes += idle_kernel_notes(snapshot)
    allocations = {node["address"]: node["nbytes"] for node in snapshot.nodes if node["kind"] == "mem_alloc"}
    recording.held_bytes = sum(allocations.values()) + sum(each.held_bytes() for each in recording.placement.sessions)
