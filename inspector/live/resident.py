"""A graph on the device, with everything that must live as long as it does."""

import abc
import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple

from ..capturing.bound_stream import BoundStream
from ..capturing.options import Options
from ..capturing.program import Program
from ..driver import graphs
from ..model.facts import Facts
from ..observe.observer import ObservedGraph
from ..process import releases
from ..variables.scope import Variables

# Graphs that their users have not let go of, so that one which reads another's unwritten output can be told.
residents: "weakref.WeakSet[ResidentGraph]" = weakref.WeakSet()


class Candidate(NamedTuple):
    """A graph that was made for an update. If it is not taken, `undo` puts the user's state back.

    It returns a sentence about what it could not put back, or an empty one.
    """

    graph: "ResidentGraph"
    undo: Callable[[], str] = str


class ResidentGraph(abc.ABC):
    """A CUgraph on the device, with its stream, its snapshot and what it depends on. Each way in has its own kind.

    `own_handle` is destroyed with it. `keep` is anything else that must outlive its last launch.
    """

    # The code that makes the same work eagerly, where the inspector can run it, and what the captured run returned.
    program: Program | None = None
    output: object = None

    def __init__(
        self,
        own_handle: int | None,
        bound: BoundStream,
        observed: ObservedGraph,
        variables: Variables,
        keep: object = None,
    ) -> None:
        self.own_handle, self.bound, self.variables = own_handle, bound, variables
        self.snapshot, self.dependencies, self.calls = observed.snapshot, observed.dependencies, observed.calls
        # Launches are never on the user's own stream: that may be busy, capturing or destroyed by then.
        self.context, self.stream = bound.context, bound.own_stream
        self.launches = 0
        # After `a.update(b)`, two live graphs rest on one resident.
        self._users = 1
        free = functools.partial(_free, own_handle, bound, [self.dependencies, keep])
        self._release = weakref.finalize(self, releases.release_later, self.context, self.stream, free)
        self._release.atexit = False
        residents.add(self)

    @property
    @abc.abstractmethod
    def handle(self) -> int:
        """The graph to instantiate."""

    @property
    @abc.abstractmethod
    def status(self) -> str:
        """A few words for the panel's first line."""

    @property
    def owners_launch(self) -> Callable[[], object] | None:
        """The launch of an executable that someone else has, where that must be used instead of ours."""
        return None

    @property
    def updates_by_child(self) -> bool:
        """Whether its child graphs may change one at a time."""
        return False

    @property
    def is_unwritten(self) -> bool:
        """Whether it is certain that its outputs hold no value yet."""
        return False

    def add_facts(self, facts: Facts) -> None:  # noqa: B027
        """What only this kind of graph knows about itself. Its context is current, and works."""

    @abc.abstractmethod
    def remake(self, options: Options, variables: Variables) -> Candidate:
        """The same graph as it would be today. `variables` are those of the code that asks."""

    def share(self) -> "ResidentGraph":
        self._users += 1
        return self

    def release(self) -> None:
        """It is freed once its last user has let go, and its stream is idle."""
        self._users -= 1
        if not self._users:
            residents.discard(self)
            self._release()


def _free(handle: int | None, bound: BoundStream, kept: list[object]) -> None:
    if handle is not None:
        graphs.destroy(handle)
    kept.clear()
    bound.release()
