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
from ..integrations.events import Maker
from ..integrations.owners import Owner
from ..model import wording
from ..model.addresses import AddressRange, AddressSet
from ..model.events import GraphId, PaddingLeak
from ..model.facts import Divergence
from ..model.findings import Finding, Gap, Tally
from ..model.location import Location
from ..model.probes import ProbePlot
from ..model.steps import Allocation
from ..variables.reads.log import Read
from ..variables.scope import Variables
from .edits import Edits

_numbers = itertools.count()
# The inspector's own captures, whose outputs certainly hold no value until it has launched them.
own_captures: "weakref.WeakSet[GraphRecord]" = weakref.WeakSet()


class StaleRows(NamedTuple):
    """A buffer of which the graph uses `total` rows, in `range`. The first `real` are new, and the `tails` are old."""

    buffer: int
    range: AddressRange
    row_bytes: int
    real: int
    total: int
    tails: list[AddressRange]
    refilled_at: Location | None


@dataclass
class CheckState:
    """What the checks before a graph's replays remember. A watch fills in the questions about other work."""

    # By a reading of the guards, the faults then; and the last reading at which a launch was safe.
    found: dict[Hashable, list[Finding]] = field(default_factory=dict)
    safe_reading: Hashable = None
    # When the memory that no guard covers was last looked at, and what had become of it.
    unguarded_seen_at: Hashable = None
    unguarded: Hashable = ()
    # The growth in its outputs' references for which the variables were last searched.
    searched_at: int = 0
    # Under a watch that verifies: the changed values at the last comparison, and whether it showed them harmless.
    suspects: dict[Read, object] = field(default_factory=dict)
    are_suspects_cleared: bool = False
    # For each moved name, the array that it led to when the old one was last refilled, with that array's version.
    refilled_for: dict[Read, tuple[Callable[[], object], int]] = field(default_factory=dict)
    # For each changed number of an edited graph, the arguments that it was given as.
    arguments_of: dict[Read, list[Any]] = field(default_factory=dict)
    # What the checks have left out.
    gaps: dict[Gap, None] = field(default_factory=dict)
    # The living blocks that an allocator has handed out since the capture, in memory that the graph uses.
    tenants: set[AddressRange] = field(default_factory=set)
    # It gets the name and the place of the next graph of the same capture stream to be reset.
    next_reset: list[tuple[str, Location | None]] = field(default_factory=list)
    is_refilled: Callable[[AddressRange], bool] = lambda span: False
    # Whether an earlier graph, which still lives, keeps an output at that address in its pool.
    is_pooled: Callable[[int], bool] = lambda address: False
    is_in_use: Callable[[int], bool] = lambda address: False
    stale_rows: Callable[[], list[StaleRows]] = list
    # Under a watch that verifies: the replays that had stale rows, and what those reach in the one about to run.
    padded_replays: int = 0
    leaks: Sequence[PaddingLeak] = ()


class Rerunnable(Protocol):
    """The code of a graph that a verifying watch saw being captured."""

    objects_read: list[Read]

    def program(self) -> Program: ...


class GraphRecord:
    """The ways in differ only in what they can do.

    With a `program` the inspector can run the code again, and update the graph. An `owner` is another library's graph
    object, which is never changed or destroyed. A `maker` began a capture that a watch saw, at `site`.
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
        maker: Maker | None = None,
        site: Location | None = None,
    ) -> None:
        self.snapshot, self.dependencies, self.trace = observed
        self.context, self.variables, self.own_handle = context, variables, own_handle
        self.program, self.output, self.owner, self.maker, self.site = program, output, owner, maker, site
        self.number = next(_numbers)
        # Whoever launched them.
        self.replays = 0
        # What was wrong at its capture or at a replay.
        self.faults = Tally()
        self.checks, self.edits = CheckState(), Edits()
        # Of a watched graph: the user's frames around its capture, from the innermost outward.
        self.callers: list[Location] = []
        self.rerun: Rerunnable | None = None
        self.frees_allocations = bool(maker and maker.frees_allocations)
        # Those that the program has changed in an executable, so that the snapshot no longer says what they use.
        self.unreadable_nodes: set[int] = set()
        # Of a compiled function's graph: what was wrong with that function when a watch last looked.
        self.functions_faults: list[Finding] = []
        # What its capture allocated, in order, and the memory that those blocks covered.
        self.allocations: list[Allocation] = []
        self.allocated = AddressSet()
        self.divergences: list[Divergence] = []
        self.instantiation_error: str | None = None
        self.faulted_nodes: tuple[int, ...] = ()
        # What a watch's probes have seen in it.
        self.plots: Callable[[], list[ProbePlot]] = list
        # What stands for a watched graph in the public API, once somebody has asked.
        self.public_handle: Callable[[], object] = type(None)
        self._bound = [bound] if bound else []
        self._owners_number = graphs.id_of(owner.handle()) if owner and not maker else None
        # After `a.update(b)`, two live graphs rest on one record.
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
        """A watched graph takes a stream only once the inspector runs it."""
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
        """Never the user's own, which may be busy, capturing or destroyed by the time of a launch."""
        return self.bound.own_stream

    @property
    def handle(self) -> int:
        """The graph to instantiate or step through; 0 if there is none."""
        return self.own_handle or (self.owner.handle() if self.owner else 0)

    @property
    def owners_launch(self) -> Callable[[], object] | None:
        """Where there is one it must be used, since only torch's own replay advances its generator."""
        return self.owner.launch if self.owner and not self.edits.in_force else None

    @property
    def is_destroyed_by_owner(self) -> bool:
        if self.owner is None or self.maker:
            return bool(self.owner and self.owner.graph() is None)
        return graphs.id_of(self.owner.handle()) != self._owners_number

    @property
    def gaps(self) -> list[Gap]:
        """Those that hold for as long as the graph lives, and those that its checks have met."""
        if self.maker and self.maker.compiled:
            message = f"{self.maker.manager} checks its graphs' inputs itself, so only the rules about it ran here."
            return [Gap(message, "limit")]
        if self.maker and self.maker.checks_memory:
            message = f"{self.maker.manager} checks the inputs of its own graphs, so no rule ran on them."
            return [Gap(message, "unchecked-graph")]
        return [*self.dependencies.gaps, *self.checks.gaps]

    @property
    def status(self) -> str:
        """A few words for the panel's first line."""
        replayed = f"replayed {self.replays:,}×"
        if self.maker:
            state = "closed" if self.is_destroyed_by_owner else replayed
            return f"watched in {self.maker.manager or self.maker.library} · {state}"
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
        """It is freed once its last user has let go, and its stream is idle."""
        self._users -= 1
        if not self._users:
            own_captures.discard(self)
            self._release()


def _free_later(context: Context, handle: int | None, bound: list[BoundStream], kept: list[object]) -> None:
    """`kept` must outlive the last launch."""
    if bound:
        releases.release_later(context, bound[0].own_stream, functools.partial(_free, handle, bound[0], kept))


def _free(handle: int | None, bound: BoundStream, kept: list[object]) -> None:
    if handle is not None:
        graphs.destroy(handle)
    kept.clear()
    bound.release()
