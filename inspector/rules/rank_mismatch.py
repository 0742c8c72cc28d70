"""The ranks of a group do not launch the same collectives, so NCCL hangs or mixes up their data.

Ranks must capture the same collectives, and replay the graphs from those same captures, in one order and equally often.
Eager collectives are compared too. Pipeline stages may differ, as long as their sends and receives pair up.

    graphs[bucket_for(my_tokens)].replay()   # each rank has another count

Instead, let the ranks agree first, with an `all_reduce` of the count, and choose the graph by the result.
"""

from collections.abc import Iterable, Iterator

from ..analysis.rank_order import Mismatch, Side, World, worlds
from ..model import wording
from ..model.collectives import Collective, RankLog, ranks_text
from ..model.findings import ERROR, Finding, Gap, Places, Report
from .rule import Rule, RuleKind
from .silencing import is_silenced

RULE = Rule("rank-mismatch", ERROR, kind=RuleKind.REPORTED)
_MOST_SIDES = 3
_SAME_GRAPH = (
    "Choose the graph, or eager code, from a value that all ranks share, such as the all_reduce of their sizes."
)
_REMEDIES = {
    "left": "Give every rank the same number of steps, so that each launches all of the group's collectives.",
    "deadlock": "Launch the collectives of different groups in the same order on every rank.",
    "forgotten": "Check what each rank decides alone. A shorter run shows the collective itself.",
}
_UNPAIRED = Gap(
    "Several jobs used one address and a rank's record is missing, so their ranks were not compared.",
    "uncompared-ranks",
)


def compare(logs: Iterable[RankLog]) -> Report:
    """Compare the ranks' logs, and report the first mismatched collective of each job."""
    findings, gaps = [], list[Gap]()
    for world in worlds(logs):
        if world and (mismatch := world.first_mismatch()):
            findings.append(finding(mismatch))
        else:
            gaps += _gaps(world) if world else [_UNPAIRED]
    return Report((found for found in findings if not is_silenced(found)), gaps)


def _gaps(world: World) -> Iterator[Gap]:
    if len(world.logs) < world.size:
        here = f"Of {world.size:,} ranks, only {ranks_text(world.logs)} recorded here"
        yield Gap(f"{here}. To compare all, give `check` the files of the others too.", "uncompared-ranks")
    if behind := world.behind():
        message = f"The record of {ranks_text(behind)} stops before a collective that another rank launched."
        yield Gap(message, "uncompared-ranks")


def finding(mismatch: Mismatch) -> Finding:
    cause, (group, route, of_captures), position, sides = mismatch
    if cause == "forgotten":
        message = f"The collectives of {ranks_text(sides[0].ranks)} differ from the others' in {group}"
        return RULE.finding_at(None, f"{message}, before the latest ones that are kept.", _REMEDIES[cause])
    minority = next(side for side in sides if side.call)
    assert minority.call
    first, *others = (
        _describe_side(side, mismatch, minority.call.collective if side is not minority else None) for side in sides
    )
    message = f"{first} while {wording.listed(others, _MOST_SIDES)}."
    if cause == "deadlock":
        message += " Each waits for a rank that is waiting in another group."
    else:
        noun = "message" if route else "captured collective" if of_captures else "collective"
        message += f" That is {noun} {position + 1:,} in {group}."
    if route and cause == "differ":
        remedy = "Give a send and its receive the same size and type."
    elif of_captures:
        remedy = "Capture the same graphs, in the same order, on every rank."
    elif all(side.call and side.launch.how == "eager" for side in sides) and cause == "differ":
        remedy = "Call the same collectives, with the same sizes and types, in the same order on every rank."
    else:
        remedy = _REMEDIES.get(cause, _SAME_GRAPH)
    launch = minority.launch
    places = Places(captured=minority.call.place, replayed=launch.place) if launch.how == "replay" else Places()
    place = launch.place if launch.how == "replay" else minority.call.place
    return RULE.finding_at(place, message, remedy, subject=launch.graph, graph=launch.graph, places=places)


def _describe_side(side: Side, mismatch: Mismatch, other: Collective | None) -> str:
    """Describe what one side's ranks launched, leaving out what their collective shares with `other`."""
    who, is_one = ranks_text(side.ranks), len(side.logs) == 1
    if side.call is None:
        destroyed = side.logs[0].destroyed
        place = destroyed.get(group := mismatch.channel.group)
        left = f"destroyed the group{f' ({place.short})' if place else ''}" if group in destroyed else "ended"
        return f"{who} {'has' if is_one else 'have'} {left}"
    collective, launch = side.call.collective, side.launch
    details = {
        peer.call.collective.detail
        for peer in mismatch.sides
        if peer.call and peer.call.collective.kind == collective.kind
    }
    what = [collective.brief]
    if len(details) > 1:
        what.append(collective.detail)
    if mismatch.cause == "deadlock":
        what.append(str(collective.group))
    if other and side is not mismatch.sides[0] and launch.how != "eager" and collective.elements is not None:
        is_alike = (collective.kind, collective.dtype) == (other.kind, other.dtype)
        what[0] = f"{collective.elements:,}" if is_alike and collective.elements != other.elements else what[0]
    at = [side.call.place.short] if side.call.place else []
    ending = "s" if is_one else ""
    if launch.how == "eager":
        return f"{who} run{ending} {', '.join(what)} eagerly" + "".join(f" ({short})" for short in at)
    return f"{who} {launch.how}{ending} `{launch.graph}` ({', '.join(what + at)})"
