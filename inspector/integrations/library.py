"""The base class of adapters: what the inspector asks a GPU library about its values, memory and captures."""

import contextlib
import types
import weakref
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from typing import Any, NamedTuple

from packaging.version import Version

from ..errors import OptionError
from ..model.addresses import AddressRange
from ..model.collectives import Group
from ..model.facts import Blocker
from .events import GraphEvents, WorkEvents
from .observations import Observations
from .owners import Owner
from .private_names import PrivateNames
from .setup import CaptureSetup, PoolId
from .values import Array, Mutable, PathStep


class Segment(NamedTuple):
    """Memory that a caching allocator took from the driver. `pool` is None unless it is private to some graphs.

    `blocks` lists the parts in use, or is None if the allocator does not say.
    """

    range: AddressRange
    pool: PoolId | None
    blocks: list[AddressRange] | None


class RangeApi(NamedTuple):
    """The functions of a module, or of the `holder` inside it, that open and close a named range."""

    module: str
    holder: str | None
    openers: tuple[str, ...]
    closer: str
    # Returns the range's name, given the call's instance, arguments and keywords.
    name_of: Callable[[Any, Any, Any], object] = lambda _, args, kwargs: args[0] if args else kwargs.get("message")


class RankStore(NamedTuple):
    """A key-value `store`, like torch.distributed's, that `size` ranks share."""

    store: Any
    size: int


class Library:
    """The adapter for one library. A subclass overrides only what it needs, and never runs the user's code."""

    # The top-level package of code that starts threads which use the default stream, as torch's data loaders do.
    threaded_package: str | None = None
    # The package of a library that pauses a capture and joins its streams. It is set up only for code that uses it.
    intrusive_package: str | None = None
    # The function with which code asks whether it is being captured.
    capture_probe: str | None = None
    # The names of its methods that queue a Python function, which each replay then runs anew.
    host_function_launchers: tuple[str, ...] = ()
    # The private names that the adapter looks up, if any.
    private_names = PrivateNames("")
    # The library's functions that name ranges for profilers.
    range_apis: tuple[RangeApi, ...] = ()

    def probe_lazy_names(self) -> None:
        """Look up the private names in modules that the library imports only on demand."""

    def is_array(self, value: object) -> bool:
        """Tell whether a value is one of the library's arrays that `values.describe` cannot handle."""
        return False

    def describe(self, array: Any) -> Array | None:
        """Return the memory of an array that `is_array` accepts, or None if it has none."""
        return None

    def address_reader(self, kind: type) -> Callable[[Any], int] | None:
        """Return a fast getter of the address for arrays of this type. Callers use it inside `unobserved`."""
        return None

    def hooks_registered(self) -> int:
        """Return a counter that changes whenever a hook is registered on any of the library's objects."""
        return 0

    def unobserved(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which inspecting an array runs none of the user's code."""
        return contextlib.nullcontext()

    def rerunning(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context that silences warnings caused only by a tool's rerun on its own stream."""
        return contextlib.nullcontext()

    def rank_store_of(self, group: Group | None) -> RankStore | None:
        """Return the store through which a group's ranks, or all ranks, can agree without a collective."""
        return None

    def modes_now(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        """Return a function that re-enters this thread's current modes, such as autocast, for an eager rerun."""
        return contextlib.nullcontext

    def guarding_rerun(
        self, fill: int, before_write: Callable[[Array], None] | None
    ) -> contextlib.AbstractContextManager[Any]:
        """Return a context that fills new memory with `fill`, reports writes to arrays, and audits file writes."""
        return contextlib.nullcontext()

    def weakly(self, array: Any) -> Callable[[], Any]:
        """Return a weak getter that gives the array, or an equal view, while its memory lives, and then None."""
        return weakref.ref(array)

    def factory_of(self, value: Any) -> Callable[[], object] | None:
        """Return a maker of a stream or an event that can stand in for this one in a rerun, or else None."""
        return None

    def ungraphed(self, function: Any) -> Callable[..., Any]:
        """Return a callable as it was before the library graphed it."""
        return function

    def whole_memory_of(self, owner: object) -> AddressRange | None:
        """Return all the memory of an `Array.owner` of this library."""
        return None

    def is_graph(self, value: object) -> bool:
        return False

    def owner_of(self, graph: Any) -> Owner | None:
        """Return the handle and the launcher of a graph that `is_graph` accepts, so that it can be adopted."""
        return None

    def parts(self, value: Any) -> Iterator[tuple[PathStep, object]] | None:
        """Return the parts of one of the library's objects, named as a user would type them, or None."""
        return None

    def attribute(self, value: Any, name: str) -> tuple[PathStep, object] | None:
        """Return an attribute that is not in an object's `__dict__`, such as a module's weight."""
        return None

    def items(self, value: Any) -> dict[str, Any] | None:
        """Return the contents of one of the library's containers, by attribute name."""
        return None

    def forward_of(self, value: object) -> str | None:
        """Return the name of the method that a call of the library's module runs, or None for any other value."""
        return None

    def hooks_of(self, module: Any) -> Iterable[tuple[PathStep, object]]:
        """Return the other state that a call of the module reads, such as its hooks."""
        return ()

    def passes_of(self, kind: type) -> tuple[str, ...]:
        """Return the methods of a user's class that the library calls itself, such as an autograd function's."""
        return ()

    def is_constant(self, value: object) -> bool:
        """Tell whether a value is immutable and holds no memory, as a dtype is."""
        return False

    def is_rewritten(self, code: types.CodeType) -> bool:
        """Tell whether the library's compiler generated this code, which then no longer matches its source."""
        return False

    def without_bookkeeping(self, function: types.FunctionType) -> Any:
        """Return the function inside a wrapper of the library's that launches nothing, or else the function itself."""
        return function

    def hidden_state(self, value: Any) -> Mutable | None:
        """Return the state of an object that a run may change, apart from its Python attributes and contents."""
        return None

    def hidden_parts(self, value: Any) -> Iterable[tuple[str, object]]:
        """Return what an object refers to outside its Python attributes, each with its access path."""
        return ()

    def generator_state(self, value: Any) -> Mutable | None:
        return None

    def holds_autograd_graph(self, array: Any) -> bool:
        return False

    def version_of(self, value: object) -> int | None:
        """Return an array's version counter, which changes on every write."""
        return None

    def address_of_owner(self, owner: object) -> int | None:
        """Return the current address of an `Array.owner`, if its memory can move."""
        return None

    def views_of(self, owner: object) -> int:
        """Count the arrays that share an owner's memory without a Python reference to the owner."""
        return 0

    def find_views(self, owner: object, known: Container[int], count: int | None) -> list[tuple[object, Array]]:
        """Return the arrays on an owner's memory whose ids are not `known`. `count` is the number expected."""
        return []

    def find_borrowers(self, addresses: Container[int]) -> list[Array]:
        """Return the recently made arrays that start at one of the addresses and do not own their memory."""
        return []

    def guards_its_memory(self, owner: object) -> bool:
        """Tell whether an owner's memory stays valid for as long as the owner lives and has not moved."""
        return False

    def segments(self, pools: Collection[PoolId] | None = None) -> list[Segment]:
        """Return all of the allocator's segments, or only those of some private pools."""
        return []

    def streams_in_use(self) -> list[int]:
        """Return the streams on which this thread or another may be capturing."""
        return []

    def generators(self) -> dict[str, Any]:
        """Return the library's global random number generators, by their names in messages."""
        return {}

    def hide_from_compiler(self, *callbacks: Callable[..., Any]) -> None:
        """Keep the library's compiler from tracing callbacks that run in the middle of compiled code."""

    def observing(self, seen: Observations, device: int) -> contextlib.AbstractContextManager[Any]:
        """Fill in `seen` while a capture runs, whoever began it, and change nothing about that capture."""
        return contextlib.nullcontext()

    def watching(self, events: GraphEvents) -> contextlib.AbstractContextManager[Any]:
        """Report the captures and replays that others make."""
        return contextlib.nullcontext()

    def watching_work(self, events: WorkEvents) -> contextlib.AbstractContextManager[Any]:
        """Report the library's operators and waits outside captures."""
        return contextlib.nullcontext()

    def finding_blockers(
        self, stream: int, report: Callable[[Blocker], None]
    ) -> contextlib.AbstractContextManager[Any] | None:
        """Report what a capture would refuse during an eager run on the stream. Return None if unsupported."""
        return None

    def set_up(self, device: int) -> CaptureSetup | None:
        """Return the setup for a capture of ours, or None if the library cannot use the GPU."""
        return None


def release_of(version: str) -> tuple[int, ...]:
    """Return the major and minor version. A preview such as 2.12.0a0 counts as its release."""
    return Version(version).release[:2]


def require_version(library: str, found: str, needed: tuple[int, int]) -> None:
    if release_of(found) < needed:
        raise OptionError(f"Capturing needs {library} {needed[0]}.{needed[1]} or later, and this is {found}.")
