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
        when = f"before each graph's first {self.first} replays, and then each time that their number had doubled"
        return Gap(f"{self.check} only {when}.", "limit")
