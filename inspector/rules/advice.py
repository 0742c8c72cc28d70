"""What the rules that advise are given, and what they return. They look back on a run, and never fail it."""

from typing import NamedTuple

from ..analysis.pool_use import PooledGraph
from ..analysis.steady_step import SteadyStep
from ..model.findings import Finding
from ..model.usage import Usage

FEWEST_STEPS = 10
# Only for putting advice in order: what one launch costs the host, the GPU takes to copy this much.
BYTES_PER_LAUNCH = 8 << 20


class Review(NamedTuple):
    """A run so far. It `has_dropped_models` if it went on after the weights of all its compiled models had died."""

    usage: Usage
    steady: SteadyStep | None
    graphs: list[PooledGraph]
    has_dropped_models: bool = False

    @property
    def settled(self) -> SteadyStep | None:
        """The steady step, if it was seen often enough to advise on."""
        return self.steady if self.steady and self.steady.step.count >= FEWEST_STEPS else None


class Saving(NamedTuple):
    """In launches for each step, or else in bytes of memory."""

    finding: Finding
    launches: float = 0
    nbytes: int = 0
