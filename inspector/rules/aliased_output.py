"""Results collected from several replays are all the same buffer.

Every replay writes to the same addresses, so each collected item shows the latest result.

    for batch in batches:
        step.replay()
        results.append(y)

Instead:

    results.append(y.clone())

A watch also names an operator that is given two results which are one, as in `infer(a) - infer(b)` or `y - previous`,
and one that reads a view or a `.detach()` which was kept from an earlier replay, as the best or the last result is. It
names a read that comes after the replay of another thread or asyncio task, too. The output may be in the graph's pool,
or in a device or pinned buffer that was made before the capture.

A name that is bound before the first replay, or is read after each one, is a static output and no fault.
"""

from collections.abc import Iterator

from ..analysis.users import possible_writers
from ..model import wording
from ..model.events import Event, GraphId, KeptOutput, OperatorRan, OutputValue, Replayed
from ..model.facts import Facts
from ..model.findings import WARNING, Finding, Places
from ..model.shadow import Shadow
from ..model.snapshot import Snapshot
from .rule import Rule, RuleKind, buffer_states

RULE = Rule("aliased-output", WARNING, kind=RuleKind.GRAPH | RuleKind.RUN, events=(OperatorRan,))
_REMEDY = "Collect a copy after each replay: .clone() in torch, .copy() in CuPy and NumPy, wp.clone() in Warp."
_REMEDY_BY_CALLER: dict[str | None, str] = {
    "task": "Call .clone() on the output straight after the replay, before the next await.",
    "thread": "Hold one lock from the refill of the inputs until .clone() has been called on the output.",
}


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for index, buffer, state in buffer_states(snapshot, facts):
        is_collected = state.collected_as and facts.replays and not state.freed
        writers = possible_writers(snapshot, index) if is_collected else []
        if writers:
            names = wording.listed([f"`{name}`" for name in state.collected_as])
            yield RULE.finding(
                snapshot,
                f"{names} are {_own_buffer(buffer.mention)}, and change on each replay.",
                _REMEDY,
                writers[-1:],
                subject=buffer.name,
            )


def check_event(event: Event, shadow: Shadow) -> Iterator[tuple[Finding, GraphId]]:
    assert isinstance(event, OperatorRan)
    place = event.origin.place
    for access in event.accesses:
        value, kept = access.value, access.kept
        if value and kept and not kept.is_certain and (latest := value.producer.last_replay):
            name = kept.name or access.name()
            message = _kept_message(event, name, value, kept, latest)
            places = Places(kept.replay.origin.place if kept.replay else None, latest.origin.place, read=place)
            remedy = _REMEDY_BY_CALLER.get(kept.overtaken_by, _REMEDY)
            yield RULE.finding_at(place, message, remedy, subject=name or value.name, places=places), latest.graph
            return
    # `y * y` is fine. The fault is two names for one output, or one unnamed result from each replay.
    for value, times, replays, find_names in event.repeats:
        if not (latest := value.producer.last_replay) or latest.count < 2 or (names := find_names()) is None:
            continue
        if names[1:] or (not names and times == replays):
            which = wording.listed([f"`{name}`" for name in names]) or f"the results of {times:,} replays"
            message = (
                f"{which}, which {event.what} is given, are one tensor: {_own_buffer(value.mention)}, "
                f"with the values of the latest replay of `{latest.graph.name}`."
            )
            places = Places(changed=latest.origin.place, read=place)
            yield RULE.finding_at(place, message, _REMEDY, subject=value.name, places=places), latest.graph


def _kept_message(event: OperatorRan, name: str | None, value: OutputValue, kept: KeptOutput, latest: Replayed) -> str:
    graph = f"`{latest.graph.name}`"
    if caller := kept.overtaken_by:
        return (
            f"Another {caller} replayed {graph} between this one's replay and its read of "
            f"{_own_buffer(value.mention)}. {event.what} finds the other {caller}'s result there."
        )
    then, now = f"replay {kept.replay.count:,}" if kept.replay else "an earlier replay", f"replay {latest.count:,}"
    # Other graphs may write a preallocated output too, so only the latest replay is known to be this graph's.
    then, now = (then, f"{now} of {graph}") if value.is_preallocated else (f"{then} of {graph}", now)
    return (
        f"{f'`{name}`' if name else 'A tensor'} was kept from {then}, but it is "
        f"{_own_buffer(value.mention)}. {event.what} finds the values of {now} there."
    )


def _own_buffer(mention: str) -> str:
    """Return the phrase for an output. One with no name is mentioned as "the temporary of ..."."""
    return f"the graph's own buffer {mention if mention.startswith('`') else f'({mention})'}"
