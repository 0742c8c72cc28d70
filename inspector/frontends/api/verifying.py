"""What a watch that verifies does before a replay."""

import traceback
import weakref

from ...debug.all_ranks import has_collectives
from ...errors import InspectorError
from ...graphs import users_terms
from ...graphs.checker import Checker
from ...graphs.graph_record import GraphRecord
from ...model import wording
from ...model.findings import ERROR, Gap, Report
from ...model.location import Location
from ...rules import differs_from_eager
from ...rules.silencing import is_silenced
from ...variables.files import is_users_file
from .device_graph import DeviceGraph
from .graph import finish

_FIRST_REPLAYS = 4
# Those that differed, or that could not be run again without harm.
_done_with: "weakref.WeakSet[GraphRecord]" = weakref.WeakSet()


def verify_if_due(record: GraphRecord) -> Report | None:
    """A graph's first replays are compared with its eager code, and later ones with exponential back-off."""
    is_due = record.replays < _FIRST_REPLAYS or record.replays.bit_count() == 1
    if not is_due or record in _done_with or any(each.severity == ERROR for each in Checker(record).faults()):
        return None
    if has_collectives(record.snapshot.nodes):
        return _unverified(record, "it has collectives, which the other ranks would have to run too")
    try:
        debugger = DeviceGraph.of_watched(record).debugger
        result = finish(debugger.verify(replays=1, is_brief=True))
    except InspectorError as error:
        # The text of the user's own exception may hold a secret.
        raised = error.__cause__ and f"run eagerly, it raised {type(error.__cause__).__name__}{_where(error.__cause__)}"
        return _unverified(record, str(raised or error).removesuffix("."))
    if result.not_restored:
        return _unverified(record, f"the comparison left a trace. {result.restoration.exceptions.removesuffix('.')}")
    if result.differences:
        _done_with.add(record)
        worst = result.differences[0]
        finding = differs_from_eager.finding(
            record.snapshot, record.replays + 1, worst.name, worst.how, result.first_operator, result.finding
        )
        placed = users_terms.placed(finding, record)
        return Report([] if is_silenced(finding, record.snapshot) or is_silenced(placed) else [placed])
    if result.uncomputed or not result.compared:
        return _unverified(
            record, "some of its kernels compute nothing here" if result.uncomputed else "it leaves nothing to compare"
        )
    if unstable := wording.listed([f"`{each.name}`" for each in result.unstable]):
        return Report(
            (),
            [Gap(f"Two eager runs of `{record.snapshot.name}` differ in {unstable}, which was not compared.", "limit")],
        )
    return Report()


def _where(error: BaseException) -> str:
    entries = [each for each in traceback.extract_tb(error.__traceback__) if is_users_file(each.filename)]
    return "".join(f" at {Location(each.filename, each.lineno or 0, each.name).short}" for each in entries[-1:])


def _unverified(record: GraphRecord, why: str) -> Report:
    _done_with.add(record)
    site = record.site.short if record.site else record.snapshot.name
    return Report((), [Gap(f"A graph from {site} was not compared with its eager code: {why}.", "unverified-graph")])
