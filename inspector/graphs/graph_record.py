"""All that is known of one graph, whether the inspector captured it, adopted it or watched its capture."""

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ..capturing import releases
from ..capturing.bound_stream import BoundStream
from ..capturing.observer import Observed
from ..capturing.options import Options
from ..capturing.program import Program
from ..driver import graphs
from ..driver.context import Context
from ..integrations.events import CaptureSource
from ..integrations.owners import Owner
from ..integrations.values import Array
from ..model import wording
from ..model.addresses import AddressRange, AddressSet
from ..model.events import GraphId, PaddingLeak
from ..model.facts import Divergence
from ..model.findings import Finding, Gap, Tally
from ..model.location import Location
from ..model.probes import ProbePlot
from ..model.steps import PoolAllocation
from ..variables.reads.log import Read
from ..variables.scope import Variables
from .edits import Edits

_numbers = itertools.count()
# Only the inspector launches its own captures, so their outputs hold no value until it has done so.
own_captures: "weakref.WeakSet[GraphRecord]" = weakref.WeakSet()


class StaleRows(NamedTuple):
    """A partly refilled input.

    The graph uses `total` rows in `range`: the first `real` are new, and `tails` are stale.
    """

    buffer: int
    range: AddressRange
    row_bytes: int
    real: int
    total: int
    tails: list[AddressRange]
    refilled_at: Location | None


@dataclass
class CheckState:
    """The state that a graph's checks keep between replays. A watch sets the callbacks about other work."""

    # `found` caches the faults by the state of the guards. `safe_state` is the last state that was safe to launch.
    found: dict[Hashable, list[Finding]] = field(default_factory=dict)
    safe_state: Hashable = None
    # Unguarded memory was last checked at this cache generation, and `unguarded` has the buffers lost by then.
    unguarded_seen_at: Hashable = None
    unguarded: Hashable = ()
    # The variables were last searched for kept outputs at this value of `references.times_grown`.
    searched_at: int = 0
    # A verifying watch notes the changed values at its last comparison, and whether they proved harmless.
    suspects: dict[Read, object] = field(default_factory=dict)
    are_suspects_cleared: bool = False
    # Maps each reassigned input to the array that its name held at the last refill, and that array's version.
    refilled_for: dict[Read, tuple[Callable[[], object], int]] = field(default_factory=dict)
    # Maps each changed number of an edited graph to the arguments that received it.
    arguments_of: dict[Read, list[Any]] = field(default_factory=dict)
    # The gaps that the checks have met are kept in a dict, as an ordered set.
    gaps: dict[Gap, None] = field(default_factory=dict)
    # An allocator has handed out these live blocks since the capture, in memory that the graph uses.
    reused_blocks: set[AddressRange] = field(default_factory=set)
    # A watch appends the name and place of the next graph that is reset on the same capture stream.
    next_reset: list[tuple[str, Location | None]] = field(default_factory=list)
    is_refilled: Callable[[AddressRange], bool] = lambda span: False
    # Tells whether an earlier live graph keeps an output at an address in its pool.
    is_pooled: Callable[[int], bool] = lambda address: False
    is_in_use: Callable[[int], bool] = lambda address: False
    # Has the reads of a reassigned output's new array reported, and tells whether they will be.
    follow_reads: Callable[[Read, Array], bool] = lambda guard, array: False
    stale_rows: Callable[[], list[StaleRows]] = list
    # A verifying watch counts the replays with stale rows, and notes which outputs those reach in the next one.
    padded_replays: int = 0
    leaks: Sequence[PaddingLeak] = ()


class Rerunnable(Protocol):
    """The code of a graph that a verifying watch saw being captured."""

    objects_read: list[Read]

    def program(self) -> Program: ...


class GraphRecord:
    """The state of one captured, adopted or watched graph.

    With a `program`, the inspector can run the code again and update the graph. An `owner` is another library's graph
    object, which is never changed or destroyed. A `capture_source` began a watched capture at `site`.
    `own_handle` is destroyed with the record.
    """

    def __init__(
        self,
        observed: Observed,
        context: Context,
        variables: Variables,
        *,
        own_handle: int | None = None,
        bound: BoundStream | None = None,
        program: Program | None = None,
        output: object = None,
        owner: Owner | None = None,
        capture_source: CaptureSource | None = None,
        site: Location | None = None,
    ) -> None:
        self.snapshot, self.dependencies, self.trace = observed
        self.context = context
        self.variables = variables
        self.own_handle = own_handle
        self.program = program
        self.output = output
        self.owner = owner
        self.capture_source = capture_source
        self.site = site
        self.number = next(_numbers)
        # This counts the program's launches as well as the inspector's.
        self.replays = 0
        # The faults were found at the capture or at a replay.
        self.faults = Tally()
        self.checks = CheckState()
        self.edits = Edits()
        # A watched graph keeps the user's frames around its capture, innermost first.
        self.callers: list[Location] = []
        self.rerun: Rerunnable | None = None
        self.frees_allocations = bool(capture_source and capture_source.frees_allocations)
        # The program changed these nodes in an executable, so the snapshot no longer says what they use.
        self.unreadable_nodes: set[int] = set()
        # A compiled function's graph keeps the faults that a watch last found in that function.
        self.functions_faults: list[Finding] = []
        # The capture's allocations are kept in order, and `allocated` has the addresses that they covered.
        self.allocations: list[PoolAllocation] = []
        self.allocated = AddressSet()
        self.divergences: list[Divergence] = []
        self.instantiation_error: str | None = None
        self.faulted_nodes: tuple[int, ...] = ()
        # Returns the plots of a watch's probes in this graph.
        self.plots: Callable[[], list[ProbePlot]] = list
        # A watched graph gets its public `LiveGraph` on first request. Until then this returns None.
        self.public_handle: Callable[[], object] = type(None)
        self._bound = [bound] if bound else []
        self._owners_number = graphs.id_of(owner.handle()) if owner and not capture_source else None
        # After `a.update(b)`, two live graphs share one record.
        self._users = 1
        self._release = weakref.finalize(
            self, _free_later, context, own_handle, self._bound, [self.dependencies, owner]
        )
        self._release.atexit = False
        if program:
            own_captures.add(self)

    @property
    def id(self) -> GraphId:
        return GraphId(self.number, self.snapshot.name)

    @property
    def bound(self) -> BoundStream:
        """Return the graph's stream and library setups. A watched graph leases them on first use."""
        if not self._bound:
            self._bound.append(
                BoundStream(Options(), self.owner.packages if self.owner else set(), self.context, blocking=False)
            )
        return self._bound[0]

    @property
    def has_stream(self) -> bool:
        return bool(self._bound)

    @property
    def stream(self) -> int:
        """Return the launch stream. The user's own might be busy, capturing or destroyed, so it is never used."""
        return self.bound.own_stream

    @property
    def handle(self) -> int:
        """Return the CUgraph to instantiate or step through, or 0 if there is none."""
        return self.own_handle or (self.owner.handle() if self.owner else 0)

    @property
    def owners_launch(self) -> Callable[[], object] | None:
        """Return the owner's launch function, if usable. Only torch's own replay advances its generator."""
        return self.owner.launch if self.owner and not self.edits.in_force else None

    @property
    def is_destroyed_by_owner(self) -> bool:
        """Tell whether the owner destroyed the graph. CUDA reuses handles, so an adopted one is compared by id."""
        if self.owner is None or self.capture_source:
            return bool(self.owner and self.owner.graph() is None)
        return graphs.id_of(self.owner.handle()) != self._owners_number

    @property
    def gaps(self) -> list[Gap]:
        """Return the graph's permanent gaps, and those that its checks have met so far."""
        if self.capture_source and self.capture_source.compiled:
            message = (
                f"{self.capture_source.manager} checks its graphs' inputs itself, so only the rules about it ran here."
            )
            return [Gap(message, "limit")]
        if self.capture_source and self.capture_source.checks_memory:
            message = f"{self.capture_source.manager} checks the inputs of its own graphs, so no rule ran on them."
            return [Gap(message, "unchecked-graph")]
        return [*self.dependencies.gaps, *self.checks.gaps]

    @property
    def status(self) -> str:
        """Return a few words for the panel's first line."""
        replayed = f"replayed {self.replays:,}×"
        if self.capture_source:
            state = "closed" if self.is_destroyed_by_owner else replayed
            return f"watched in {self.capture_source.manager or self.capture_source.library} · {state}"
        if self.owner:
            return f"adopted from {self.owner.library}" + (f" · {replayed} here" if self.replays else "")
        held = wording.size(self.snapshot.held_bytes) if self.snapshot.held_bytes else "no memory of its own"
        return f"{replayed if self.replays else 'not replayed yet'} · holds {held}"

    @property
    def is_shared(self) -> bool:
        return self._users > 1

    def share(self) -> "GraphRecord":
        self._users += 1
        return self

    def release(self) -> None:
        """Drop one reference. After the last, the graph is freed as soon as its stream is idle."""
        self._users -= 1
        if not self._users:
            own_captures.discard(self)
            self._release()


def _free_later(context: Context, handle: int | None, bound: list[BoundStream], kept: list[object]) -> None:
    """Queue the graph's release. The objects in `kept` must outlive its last launch."""
    if bound:
        releases.release_later(context, bound[0].own_stream, functools.partial(_free, handle, bound[0], kept))


def _free(handle: int | None, bound: BoundStream, kept: list[object]) -> None:
    if handle is not None:
        graphs.destroy(handle)
    kept.clear()
    bound.release()
