"""Locate, among a watch's events, where each overwritten value was written, overwritten and read."""

from collections.abc import Hashable, Sequence

from cachetools import FIFOCache

from ..model.findings import Finding
from ..model.trace import REPLAY, TracedEvent, TracedOverwrite

_MOST_KEPT = 50


class Overwrites:
    """The first occurrence of each overwrite. Graphs are identified by number until `traced`."""

    def __init__(self) -> None:
        self._seen: FIFOCache[Hashable, tuple[str, list[TracedEvent | None], int | None]] = FIFOCache(_MOST_KEPT)

    def add(self, finding: Finding, events: Sequence[TracedEvent]) -> None:
        if finding.course and events and (key := (finding.identity, finding.course)) not in self._seen:
            replays = {event.graph: event for event in events if event.kind == REPLAY}
            self._seen[key] = finding.message, [*map(replays.get, finding.course[:2]), events[-1]], finding.course[2]

    def traced(self, events: Sequence[TracedEvent], indices: dict[int, int]) -> list[TracedOverwrite]:
        """Return the overwrites whose events and graphs are still kept."""
        places = {id(event): at for at, event in enumerate(event for event in events if event.graph in indices)}
        return [
            TracedOverwrite._make(
                (about, *(places[id(event)] for event in times), indices.get(-1 if by is None else by))
            )
            for about, times, by in self._seen.values()
            if all(id(event) in places for event in times) and (by is None or by in indices)
        ]
