"""A graph that was seen being captured, and the check before each of its replays."""

import functools
import weakref
from collections.abc import Callable

from .. import rules
from ..dependencies.guards import Reading
from ..driver import graphs
from ..frameworks.events import Finished
from ..frameworks.values import Role
from ..model.facts import Divergence, Facts
from ..model.findings import INFO, Finding, Report
from ..observe.observer import ObservedGraph
from ..process import releases
from ..variables.scan import Path, Scan
from .capture import WatchedCapture

_MOST_READINGS = 64
# Of a graph whose manager refills its inputs, and answers for what the captured code reads.
_MANAGED_RULES = ("freed-buffer", "host-buffer-gone", "code-unloaded", "escaped-work", "frozen-value")


class SeenGraph:
    """It holds neither the owner's graph object nor any array, only a clone of the nodes."""

    def __init__(self, capture: WatchedCapture, finished: Finished, observed: ObservedGraph) -> None:
        self.maker, self.context, self.site = capture.maker, capture.context, capture.site
        self.variables, self.observed, self.snapshot = capture.scope.variables, observed, observed.snapshot
        self.dependencies, self.pools = observed.dependencies, finished.pools
        self.clone, self._launch = capture.clone, finished.launch
        self.owner: Callable[[], object] = weakref.ref(finished.graph)
        self.replays = 0
        self.divergences: list[Divergence] = []
        self.is_named = False
        # What stands for it in the public API, once somebody has asked.
        self.public_handle: Callable[[], object] = type(None)
        self._checked: dict[Reading, list[Finding]] = {}
        destroy = functools.partial(_destroy, self.clone)
        # A clone retains the graph's user objects, and NCCL waits for those before it destroys a communicator.
        self._release = weakref.finalize(finished.graph, releases.release_soon, self.context, destroy)
        self._release.atexit = False
        operators = tuple(node.get("operator") for node in self.snapshot.nodes)
        self.family = (self.site, hash(tuple(dict.fromkeys(operators))))
        if self.maker.manager:
            self.dependencies.stop_following({p for p in self.dependencies.followed if p.role is not Role.HOOK_COUNT})
        # A list that is filled once, at the capture, with the graph's own outputs.
        outputs = [buffer.name for buffer in self.snapshot.buffers if buffer.is_named]
        self.dependencies.changes = [
            each
            for each in self.dependencies.changes
            if each.kind != "length" or not any(name.startswith(f"{each.name}[") for name in outputs)
        ]

    @property
    def is_closed(self) -> bool:
        return self.owner() is None

    def close(self) -> None:
        self.owner = type(None)
        self._checked.clear()
        self._release()

    def launch(self) -> None:
        self._launch(self.owner())

    def take_name(self, scan: Scan, has_siblings: bool) -> None:
        """A graph of a family is best known by its place in a container, since the loop's variable moves on."""
        paths: list[Path] = scan.graphs.get(id(self.owner()), [])
        if paths and not self.is_named:
            path = next((each for each in paths if each.steps), paths[0]) if has_siblings else paths[0]
            self.snapshot.name, self.is_named = path.name, bool(path.steps)

    def forget_checks(self) -> None:
        self._checked.clear()

    def faults(self) -> list[Finding]:
        """The errors and warnings now. The rules run only for a reading of the guards that is new."""
        if self.maker.checks_memory:
            return []
        reading = self.dependencies.guards.read(self.variables)
        # What no guard covers is checked ever more seldom.
        age = self.replays.bit_length() // 3 if self.dependencies.has_unguarded_memory else 0
        if (found := self._checked.get((reading, age))) is None:
            if len(self._checked) > _MOST_READINGS:
                self._checked.clear()
            found = self._checked[reading, age] = [each for each in self.validate() if each.severity != INFO]
        return found

    def validate(self) -> Report:
        if self.is_closed:
            return rules.validate(self.snapshot, Facts(is_live=True, closed=True, closed_by=self.maker.library))
        if self.maker.checks_memory:
            return Report((), [f"{self.maker.manager} checks the inputs of its own graphs, so no rule ran on them."])
        facts = Facts(is_live=True, replays=self.replays, device_ordinal=self.context.device)
        facts.divergences, facts.context_destroyed = self.divergences, self.context.is_destroyed
        if not facts.context_destroyed:
            with self.context.relaxed_capture_mode():
                self.dependencies.gather(facts, self.variables, thorough=True)
        report = rules.validate(self.snapshot, facts)
        if self.maker.manager:
            report[:] = [each for each in report if each.rule in _MANAGED_RULES]
        return report


def _destroy(clone: int | None) -> None:
    if clone:
        graphs.destroy(clone)
