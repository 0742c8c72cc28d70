"""The input and output of the advice rules, which review a run and never fail it."""

from typing import NamedTuple

from ..analysis.pool_use import PooledGraph
from ..analysis.steady_step import SteadyStep
from ..model.findings import Finding
from ..model.usage import Usage

FEWEST_STEPS = 10
# The GPU copies about this much in the time that one launch costs the host. The figure is used only to sort advice.
BYTES_PER_LAUNCH = 8 << 20


class Review(NamedTuple):
    """The run so far.

    `has_dropped_models` is true if it went on after the weights of all its compiled models were freed.
    """

    usage: Usage
    steady: SteadyStep | None
    graphs: list[PooledGraph]
    has_dropped_models: bool = False

    @property
    def settled(self) -> SteadyStep | None:
        """Return the steady step, if it was seen often enough to advise on."""
        return self.steady if self.steady and self.steady.step.count >= FEWEST_STEPS else None


class Saving(NamedTuple):
    """A piece of advice and what it would save: launches per step, or else bytes of memory."""

    finding: Finding
    launches: float = 0
    nbytes: int = 0
