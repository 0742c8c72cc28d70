"""Gather the facts about a live graph for the rules, and refuse what they show to be unsafe."""

import sys
from dataclasses import dataclass

from .. import rules
from ..driver import graphs, streams
from ..driver.api import label
from ..errors import ReplayError
from ..model.facts import Facts
from ..model.findings import Finding, Report
from ..model.snapshot import Snapshot
from ..rules import Blocks
from .launcher import Launcher
from .program import Variables
from .recording import unlaunched

_LIBRARIES_TO_ADVISE_ON = ("jax", "numba", "warp", "cuda.core", "cudnn")
_MOST_REASONS = 3


@dataclass
class Checkup:
    launcher: Launcher
    snapshot: Snapshot
    variables: Variables
    closed: bool

    def validate(self) -> Report:
        return rules.validate(self.snapshot, self._facts(thorough=True))

    def obstacles(self, level: Blocks = Blocks.EVERYTHING) -> list[Finding]:
        """By default, what keeps the graph from being used at all."""
        return rules.obstacles(self.snapshot, self._facts(thorough=False), level)

    def refuse_unsafe_launch(self, force: bool = False) -> None:
        __tracebackhide__ = True
        if findings := self.obstacles(Blocks.LAUNCH if force else Blocks.UNLESS_FORCED):
            reasons = " ".join(each.quoted for each in findings[:_MOST_REASONS])
            more = f" Validity lists {len(findings) - _MOST_REASONS} more." if findings[_MOST_REASONS:] else ""
            raise ReplayError(f"Replay refused. {reasons}{more}", None, next(iter(findings[0].nodes), None), findings)

    def _facts(self, thorough: bool) -> Facts:
        """In order of danger: each step is safe only if those before it found nothing."""
        launcher, recording, context = self.launcher, self.launcher.recording, self.launcher.context
        facts = Facts(is_live=True, closed=self.closed, replays=recording.launches, device_ordinal=context.device)
        facts.libraries = tuple(name for name in _LIBRARIES_TO_ADVISE_ON if name in sys.modules)
        facts.context_destroyed = not self.closed and context.is_destroyed
        if facts.closed or facts.context_destroyed:
            return facts
        with context.unobtrusive():
            if code := streams.fault(launcher.stream):
                facts.context_fault, facts.faulted_nodes = label(code), launcher.faulted_nodes
                return facts
            if recording.owner and graphs.number_of(recording.owner.handle()) != recording.owners_number:
                facts.closed, facts.closed_by = True, recording.owner.library
                return facts
            assert recording.ledger
            # Its owner may have replayed an adopted graph.
            facts.replays += bool(recording.owner)
            facts.instantiation_error = None if launcher.launches_through_owner else launcher.instantiation_error
            recording.ledger.gather(facts, self.variables, recording.placement.sessions, thorough)
        for other in list(unlaunched) if thorough else ():
            if other is not recording and other.ledger and not other.launches:
                recording.ledger.note_unwritten(facts, other.ledger, other.snapshot.name)
        return facts
