"""The one way in which a costly check is skipped at some replays, and says so."""

from typing import NamedTuple

from .findings import Gap


class Sampler(NamedTuple):
    """A check that runs before a graph's `first` replays, and then each time that their number has doubled."""

    check: str
    first: int

    def is_due(self, replays: int) -> bool:
        return replays < self.first or replays.bit_count() == 1

    @property
    def gap(self) -> Gap:
        """For the report, once a replay has been skipped."""
        when = f"before each graph's first {self.first} replays, and then each time that their number had doubled"
        return Gap(f"{self.check} only {when}.", "limit")
