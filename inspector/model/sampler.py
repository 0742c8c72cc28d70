"""Schedules the checks that are too costly for every replay, and reports the skipped ones as a gap."""

from typing import NamedTuple

from .findings import Gap


class Sampler(NamedTuple):
    """The schedule of a check: before a graph's `first` replays, and then whenever the count is a power of two."""

    check: str
    first: int

    def is_due(self, replays: int) -> bool:
        return replays < self.first or replays.bit_count() == 1

    @property
    def gap(self) -> Gap:
        """Return the gap to report once the check has skipped a replay."""
        first = "first replay" if self.first == 1 else f"first {self.first} replays"
        when = f"before each graph's {first}, and then each time that its replays had doubled in number"
        return Gap(f"{self.check} only {when}.", "limit")
