"""Gather the facts about a live graph for the rules, and refuse what they show to be unsafe."""

import sys

from .. import rules
from ..dependencies.guards import Reading
from ..driver import streams
from ..driver.api import label
from ..errors import ReplayError
from ..model.facts import Facts
from ..model.findings import INFO, Finding, Report
from ..model.snapshot import Snapshot
from ..rules import Blocks
from .executable import ExecutableGraph
from .resident import residents

_LIBRARIES_TO_ADVISE_ON = ("jax", "numba", "warp", "cuda.core", "cudnn")
_MOST_REASONS = 3


class ValidityCheck:
    """The rules, run on a live graph as it is now. `executable` is None once the graph is closed."""

    def __init__(self, snapshot: Snapshot, executable: ExecutableGraph | None) -> None:
        self._snapshot, self._executable = snapshot, executable

    def validate(self) -> Report:
        return rules.validate(self._snapshot, self._facts(thorough=True))

    def obstacles(self, level: Blocks = Blocks.EVERYTHING) -> list[Finding]:
        """By default, what keeps the graph from being used at all."""
        return rules.obstacles(self._snapshot, self._facts(thorough=False), level)

    def has_lost_context(self) -> bool:
        if self._executable is None:
            return False
        graph = self._executable.graph
        if graph.context.is_destroyed:
            return True
        with graph.context.relaxed_capture_mode():
            return bool(streams.fault(graph.stream))

    def refuse_unsafe_launch(self, force: bool = False) -> None:
        __tracebackhide__ = True
        executable, reading = self._executable, self._reading()
        if executable and reading is not None and reading == executable.safe_reading:
            return
        if findings := self.obstacles(Blocks.LAUNCH if force else Blocks.UNLESS_FORCED):
            reasons = " ".join(each.quoted for each in findings[:_MOST_REASONS])
            more = f" Validity lists {len(findings) - _MOST_REASONS} more." if findings[_MOST_REASONS:] else ""
            raise ReplayError(f"Replay refused. {reasons}{more}", None, next(iter(findings[0].nodes), None), findings)
        if executable and not force and not executable.graph.dependencies.has_unguarded_memory:
            executable.safe_reading = reading

    def new_findings(self) -> list[Finding]:
        """The errors and warnings that have not been returned before. It is quick if nothing has changed."""
        executable, reading = self._executable, self._reading()
        if executable is None or reading is None or reading in executable.validated:
            return []
        executable.validated.append(reading)
        found = {(each.rule, each.nodes, each.line): each for each in self.validate() if each.severity != INFO}
        new = [each for key, each in found.items() if key not in executable.reported]
        executable.reported.update(found)
        return new

    def _reading(self) -> Reading | None:
        """Of the guards, with the graph that they are for. None unless the graph and its context work."""
        if self._executable is None or self._executable.instantiation_error or self.has_lost_context():
            return None
        graph, facts = self._executable.graph, Facts()
        with graph.context.relaxed_capture_mode():
            graph.add_facts(facts)
            return None if facts.closed else (graph.snapshot.identity, graph.dependencies.guards.read(graph.variables))

    def _facts(self, thorough: bool) -> Facts:
        """In order of danger: each step is safe only if those before it found nothing."""
        if (executable := self._executable) is None:
            return Facts(is_live=True, closed=True)
        graph = executable.graph
        facts = Facts(is_live=True, replays=graph.launches, device_ordinal=graph.context.device)
        facts.libraries = tuple(name for name in _LIBRARIES_TO_ADVISE_ON if name in sys.modules)
        facts.context_destroyed = graph.context.is_destroyed
        if facts.context_destroyed:
            return facts
        with graph.context.relaxed_capture_mode():
            if code := streams.fault(graph.stream):
                facts.context_fault, facts.faulted_nodes = label(code), executable.faulted_nodes
                return facts
            graph.add_facts(facts)
            if facts.closed:
                return facts
            facts.instantiation_error = None if graph.owners_launch else executable.instantiation_error
            graph.dependencies.gather(facts, graph.variables, thorough)
        for other in list(residents) if thorough else ():
            if other is not graph and other.is_unwritten:
                graph.dependencies.note_unwritten(facts, other.dependencies, other.snapshot.name)
        return facts
