"""Where among a watch's events each overwritten value was written, overwritten and read."""

from collections.abc import Hashable, Sequence

from cachetools import FIFOCache

from ..model.findings import Finding
from ..model.trace import REPLAY, TracedEvent, TracedOverwrite

_MOST_KEPT = 50


class Overwrites:
    """The first time for each mistake and its graphs. Graphs go by their numbers until `traced`."""

    def __init__(self) -> None:
        self._seen: FIFOCache[Hashable, tuple[str, list[TracedEvent | None], int | None]] = FIFOCache(_MOST_KEPT)

    def add(self, finding: Finding, events: Sequence[TracedEvent]) -> None:
        if finding.course and events and (key := (finding.identity, finding.course)) not in self._seen:
            replays = {each.graph: each for each in events if each.kind == REPLAY}
            self._seen[key] = finding.message, [*map(replays.get, finding.course[:2]), events[-1]], finding.course[2]

    def traced(self, events: Sequence[TracedEvent], indices: dict[int, int]) -> list[TracedOverwrite]:
        """Those whose events and graphs are still kept."""
        places = {id(event): at for at, event in enumerate(each for each in events if each.graph in indices)}
        return [
            TracedOverwrite._make((about, *(places[id(each)] for each in times), indices.get(-1 if by is None else by)))
            for about, times, by in self._seen.values()
            if all(id(each) in places for each in times) and (by is None or by in indices)
        ]
