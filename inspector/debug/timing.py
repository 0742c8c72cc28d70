"""Time each node, with CUPTI if it is available, and otherwise with events around each node run alone."""

import dataclasses
import functools
import re
import statistics
import time
from collections import Counter, deque
from collections.abc import Sequence

from ..capturing.program import Program
from ..driver import graphs, streams
from ..errors import InspectorError, ReplayError
from ..graphs.replay import Replay
from ..integrations import cupti
from ..interrupts import raise_if_from_signal_handler
from ..model.kernel_names import demangle
from ..model.nodes import handle_of
from ..model.snapshot import EMULATED, Snapshot
from . import stepping
from .profile import Profile, Times
from .saved_state import Checkpoint
from .target import DebugTarget, Sliced

_TIMED_KINDS = ("kernel", "memcpy", "memset")


def profile(target: DebugTarget, replays: int) -> Sliced[Profile]:
    target.checker.refuse_unsafe_launch()
    yield from target.wait_for_all()
    saved = Checkpoint(target, runs_cell=True)
    with saved.restored_afterwards():
        target.progress.doing = "timing whole replays"
        yield from target.replay(Replay(1))
        yield from target.replay(whole := Replay(replays))
        runs = [] if target.snapshot.device == EMULATED else (yield from _from_cupti(target, replays))
        is_rough = not runs
        if is_rough and (reason := stepping.obstacle(target)):
            raise InspectorError(f"{reason} CUPTI gave no time for each node either, so there is no profile.")
        if is_rough:
            for _ in range(min(replays, 5)):
                runs.append((yield from _from_events(target)))
    with saved.restored_afterwards():
        eager = (yield from _eager_seconds(target, saved, target.program)) if target.program else []
    node_us = {number: statistics.median(run.get(number, 0.0) for run in runs) for number in target.snapshot.graph}
    return Profile(
        target.snapshot.copy(),
        node_us,
        is_rough,
        1e6 * whole.seconds / replays,
        1e6 * statistics.median(eager) if eager else None,
        saved.outcome,
    )


def _eager_seconds(target: DebugTarget, saved: Checkpoint, program: Program) -> Sliced[list[float]]:
    target.progress.doing = "timing the eager cell"
    seconds, guarded = [], dataclasses.replace(program, run=saved.guarded_run(program))
    for _ in range(3):
        yield 0
        start = time.perf_counter()
        try:
            yield from target.run_code(guarded)
        except ReplayError:
            raise
        except InspectorError:
            # Code that adds nodes by hand runs only in a capture. The node times are still valid.
            return []
        seconds.append(time.perf_counter() - start)
    return seconds


def _from_events(target: DebugTarget) -> Sliced[Times]:
    stepper, times = stepping.Stepper(target), dict[int, float]()
    with target.on_device():
        start, end = streams.TimedEvent(), streams.TimedEvent()
    try:
        while (number := stepper.next) is not None:
            if (yield from stepper.run_next((start, end))):
                times[number] = times.get(number, 0.0) + 1e6 * end.seconds_since(start)
    finally:
        stepper.release()
        start.destroy()
        end.destroy()
    return times


def _from_cupti(target: DebugTarget, replays: int) -> Sliced[list[Times]]:
    records: list[cupti.Record] = []
    try:
        with cupti.recording(records):
            yield from target.replay(Replay(replays))
    except ReplayError:
        raise
    except Exception as error:
        raise_if_from_signal_handler(error)
        # CUPTI is missing, not permitted or taken by another profiler, so fall back to events.
        return []
    launches: dict[int, list[cupti.Record]] = {}
    for record in sorted(records, key=lambda record: record.start_us):
        launches.setdefault(record.launch, []).append(record)
    ids = [graphs.tools_id(handle_of(node)) for node in target.snapshot.nodes]
    return [times for launch in launches.values() if (times := match_records(target.snapshot, launch, ids))]


def match_records(snapshot: Snapshot, records: list[cupti.Record], ids: Sequence[int | None] = ()) -> Times | None:
    """Match one launch's time-ordered records to nodes by launch size and name. Return None if they do not fit.

    If the records have node ids, both sides are ordered by id, which tells apart two runs of one kernel on parallel
    branches. The `ids` may be a clone's, so only their order counts. A driver that gives none lists its nodes in that
    order.
    """
    waiting: dict[object, dict[str, deque[int]]] = {}
    timed = [
        number
        for number, node in enumerate(snapshot.nodes)
        if node["kind"] in _TIMED_KINDS and not node.get("disabled")
    ]
    if len(timed) != len(records):
        return None
    # A child graph numbers its nodes separately, so ids give an order only in a flat graph.
    is_flat = all(node["parent"] is None for node in snapshot.nodes)
    if is_flat and len({record.node_id for record in records} - {None}) == len(records):
        records = sorted(records, key=lambda record: record.node_id or 0)
        if ids and None not in ids:
            timed.sort(key=lambda number: ids[number] or 0)
    for number in timed:
        node = snapshot.nodes[number]
        by_name = waiting.setdefault((node["grid"], node["block"]), {})
        by_name.setdefault(node["symbol"] or node["kind"], deque()).append(number)
    times = {}
    for record in records:
        # The driver carries out some copies and memsets with kernels of its own.
        by_name = waiting.get((record.grid, record.block)) or waiting.get((None, None), {})
        if not by_name:
            return None
        given = record.name if record.grid else record.kind
        name = min(by_name, key=functools.partial(_distance, given))
        times[by_name[name].popleft()] = record.duration_us
        if not by_name[name]:
            del by_name[name]
    return times


@functools.lru_cache(maxsize=1 << 16)
def _distance(first: str, second: str) -> int:
    """Count the words that two names do not share. Demanglers differ on lambdas and casts, so equality fails."""
    ours, theirs = (Counter(re.findall(r"\w+", demangle(name))) for name in (first, second))
    return ((ours - theirs) + (theirs - ours)).total()
