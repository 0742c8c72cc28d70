"""A graph that was made elsewhere. Its handle is never changed or destroyed: the work is done on a clone."""

import contextlib
import dataclasses
from collections.abc import Callable

from ..analysis.diff import Diff
from ..capturing.bound_stream import BoundStream
from ..capturing.options import Options
from ..driver import availability, graphs
from ..driver.context import Context
from ..driver.walk import Walk, context_of
from ..errors import InspectorError, OptionError
from ..frameworks.observations import Observations
from ..frameworks.owners import Owner
from ..memory.address_space import AddressSpace
from ..memory.evidence import Evidence
from ..model.facts import Facts
from ..model.snapshot import Snapshot
from ..observe.observer import ObservedGraph
from ..process import releases
from ..variables.scan import scan_variables
from ..variables.scope import Variables
from ..variables.usage import UnknownUsage
from .resident import Candidate, ResidentGraph

_UNWATCHED = (
    "The capture was not watched, so what died before now cannot be seen, and escaped-work, not-replayed, "
    "frozen-value and no-value-yet cannot run. To watch it, run %cudagraph_watch or cgi.watch() before it."
)


class AdoptedGraph(ResidentGraph):
    """Another library's graph, read after its capture. `clone` is None if the graph cannot be cloned."""

    def __init__(
        self, owner: Owner, clone: int | None, bound: BoundStream, observed: ObservedGraph, variables: Variables
    ) -> None:
        super().__init__(clone, bound, observed, variables, keep=owner)
        self._owner, self._number = owner, graphs.number_of(owner.handle())

    @property
    def handle(self) -> int:
        return self.own_handle or self._owner.handle()

    @property
    def status(self) -> str:
        return f"adopted from {self._owner.library}" + (f" · replayed {self.launches:,}× here" if self.launches else "")

    @property
    def owners_launch(self) -> Callable[[], object] | None:
        """Only torch's own replay advances its generator."""
        return self._owner.launch

    @property
    def updates_by_child(self) -> bool:
        return True

    def add_facts(self, facts: Facts) -> None:
        if graphs.number_of(self._owner.handle()) != self._number:
            facts.closed, facts.closed_by = True, self._owner.library
        # Its owner may have replayed it.
        facts.replays += 1

    def remake(self, options: Options, variables: Variables) -> Candidate:
        new = adopt_graph(self._owner, variables, options, earlier=self)
        if self._owner.launch and Diff(self.snapshot, new.snapshot).summary() != "no change":
            # The owner's own executable still has the graph as it was.
            new._owner = dataclasses.replace(self._owner, launch=None)
        return Candidate(new)


def adopt_graph(
    owner: Owner, variables: Variables, options: Options, earlier: ResidentGraph | None = None
) -> AdoptedGraph:
    """What `earlier` holds stays held, as far as the new graph uses it."""
    if obstacle := availability.obstacle():
        raise InspectorError(f"The graph cannot be read, because {obstacle.reason}. {obstacle.fix}")
    releases.flush()
    context = Context.choose(None)
    with context.relaxed_capture_mode():
        if not graphs.exists(owner.handle()):
            raise OptionError(f"This {owner.library} graph has been destroyed, or was never captured.")
        walk = Walk(owner.handle())
        context = context_of(walk.graph) or context
    bound = BoundStream(options, set(), context)
    with context.relaxed_capture_mode(), contextlib.ExitStack() as on_failure:
        on_failure.callback(bound.release_later)
        # The owner may change its graph at any time. A clone stays what was walked.
        clone = graphs.clone(owner.handle()) if all(each.symbol for each in walk.functions.values()) else None
        if clone is not None:
            on_failure.callback(graphs.destroy, clone)
            walk = Walk(clone)
        snapshot = Snapshot(walk.graph, bound.device_name, options.name or "graph")
        observed = ObservedGraph.of(snapshot, walk, _evidence(owner, variables), options.retain, {}, [_UNWATCHED])
        observed.dependencies.bindings.note(variables, None)
        if earlier:
            observed.dependencies.inherit(earlier.dependencies)
        adopted = AdoptedGraph(owner, clone, bound, observed, variables)
        on_failure.pop_all()
    return adopted


def _evidence(owner: Owner, variables: Variables) -> Evidence:
    found, space = scan_variables(variables, ()), AddressSpace()
    # What lives in the graph's own pool was made by its capture.
    earlier = [each for each in found.arrays if not owner.pools or space.pool_at(each[1].address) not in owner.pools]
    usage, seen = UnknownUsage(reads=dict.fromkeys(variables.current())), Observations(lambda stream: None)
    return Evidence(usage, dataclasses.replace(found, arrays=earlier), found, seen, space, owner.pools)
