"""Compare a watched graph with its eager code before some of its replays, for `verify=True`."""

import traceback
import weakref

from ...debug.all_ranks import has_collectives
from ...errors import InspectorError
from ...graphs import user_code
from ...graphs.checker import Checker
from ...graphs.graph_record import GraphRecord, StaleRows
from ...model import wording
from ...model.findings import ERROR, Gap, Report
from ...model.location import Location
from ...model.sampler import Sampler
from ...rules import differs_from_eager, stale_padding
from ...rules.silencing import is_silenced
from ...variables.files import is_source_file
from ...variables.walk import PLAIN
from .device_graph import DeviceGraph
from .graph import finish

_COMPARISONS = Sampler("Unless a guard had failed, values were compared with eager code", 4)
_PADDING_TESTS = Sampler("Counting only replays with stale rows, other values were tried in those rows", 4)
# These graphs are not compared again, because they differed or could not safely be rerun.
_no_longer_verified: "weakref.WeakSet[GraphRecord]" = weakref.WeakSet()


def verify_if_due(record: GraphRecord) -> Report | None:
    """Compare a replay with its eager code, at some replays and whenever a guard has newly failed."""
    if record in _no_longer_verified or any(finding.severity == ERROR for finding in Checker(record).faults()):
        return None
    guarded, stale = record.dependencies.guarded, _stale_rows_if_due(record)
    changed = guarded.changed().items()
    suspects = {read: now if type(now) in PLAIN else id(now) for read, now in changed if read not in guarded.inputs}
    if suspects != record.checks.suspects:
        record.checks.suspects, record.checks.are_suspects_cleared = suspects, False
    elif not _COMPARISONS.is_due(record.replays) and not stale:
        record.checks.gaps[_COMPARISONS.gap] = None
        return None
    if has_collectives(record.snapshot.nodes):
        return _unverified(record, "it has collectives, which the other ranks would have to run too")
    try:
        debugger = DeviceGraph.of_watched(record).debugger
        result = finish(debugger.verify(replays=1, is_brief=True))
        leaks = finish(debugger.find_padding_leak(stale)) if stale and not result.uncomputed else []
    except InspectorError as error:
        # The text of the user's own exception may hold a secret.
        raised = error.__cause__ and f"run eagerly, it raised {type(error.__cause__).__name__}{_where(error.__cause__)}"
        why = str(raised or error).removesuffix(".")
        return _unverified(record, why[:1].lower() + why[1:])
    if result.not_restored:
        return _unverified(record, f"the comparison left a trace. {result.restoration.exceptions.removesuffix('.')}")
    record.checks.leaks = [leak for leak in leaks if not leak.how]
    if certain := [stale_padding.leak_finding(leak) for leak in leaks if leak.how]:
        _no_longer_verified.add(record)
        return Report(filter(None, (user_code.at_users_line(finding, record) for finding in certain)))
    if result.differences:
        _no_longer_verified.add(record)
        worst = result.differences[0]
        finding = differs_from_eager.finding(
            record.snapshot, record.replays + 1, worst.name, worst.how, result.first_operator, result.finding
        )
        placed = user_code.at_users_line(finding, record)
        return Report([placed] if placed and not is_silenced(finding, record.snapshot) else [])
    # If the eager run had the same operators, the failed guards did not change the work.
    record.checks.are_suspects_cleared = result.has_same_operators
    if result.not_compared and not result.uncomputed:
        return _unverified(record, f"it is not known which of its results `{result.not_compared[0]}` stands for")
    if result.uncomputed or not result.compared:
        return _unverified(
            record, "some of its kernels compute nothing here" if result.uncomputed else "it leaves nothing to compare"
        )
    if unstable := wording.listed([f"`{difference.name}`" for difference in result.unstable]):
        return Report(
            (),
            [Gap(f"Two eager runs of `{record.snapshot.name}` differ in {unstable}, which was not compared.", "limit")],
        )
    return Report()


def _stale_rows_if_due(record: GraphRecord) -> list[StaleRows]:
    if stale := record.checks.stale_rows():
        record.checks.padded_replays += 1
        if not _PADDING_TESTS.is_due(record.checks.padded_replays - 1):
            record.checks.gaps[_PADDING_TESTS.gap] = None
            return []
    return stale


def _where(error: BaseException) -> str:
    """Name the user's innermost line, or else the library's."""
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return ""
    innermost = next((frame for frame in reversed(frames) if is_source_file(frame.filename)), frames[-1])
    return f" at {Location(innermost.filename, innermost.lineno or 0, innermost.name).short}"


def _unverified(record: GraphRecord, why: str) -> Report:
    """Stop verifying a graph, and return the gap that says why."""
    _no_longer_verified.add(record)
    site = record.site.short if record.site else record.snapshot.name
    return Report((), [Gap(f"A graph from {site} was not compared with its eager code: {why}.", "unverified-graph")])
