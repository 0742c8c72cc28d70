"""What the inspector asks of a GPU library: about its values and memory, to observe a capture, and to set one up."""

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
from .private_names import PrivateNames
from .setup import CaptureSetup, PoolId
from .values import Array, Mutable, Step


class Segment(NamedTuple):
    """Memory that a caching allocator has from the driver. `pool` is None unless it is private to some graphs.

    `blocks` are its parts that are in use, or None if the allocator does not say.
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
    # Is given the instance, the arguments and the keywords.
    name_of: Callable[[Any, Any, Any], object] = lambda _, args, kwargs: args[0] if args else kwargs.get("message")


class Meeting(NamedTuple):
    """A key-value `store`, like torch.distributed's, that `size` ranks share."""

    store: Any
    size: int


class Library:
    """The adapter for one library. Each method does nothing unless that library needs it to, and runs no user code."""

    # The top-level package of code that starts threads which use the default stream, as torch's data loaders do.
    threaded_package: str | None = None
    # That of a library which pauses a capture and joins its streams. It is set up only for code that uses it.
    intrusive_package: str | None = None
    # The function with which code asks whether it is being captured.
    capture_probe: str | None = None
    # The names of its methods that queue a Python function, which each replay then runs anew.
    host_function_launchers: tuple[str, ...] = ()
    private_names: PrivateNames
    # Its functions that name ranges for profilers.
    range_apis: tuple[RangeApi, ...] = ()

    def probe_lazy_names(self) -> None:
        """Looks for the private names of the modules that are imported only on demand."""

    def is_array(self, value: object) -> bool:
        """Whether it is an array that `values.describe` does not know."""
        return False

    def describe(self, array: Any) -> Array | None:
        return None

    def address_reader(self, kind: type) -> Callable[[Any], int] | None:
        """A quicker way than `describe` to the address of an array of that type, inside `unobserved`."""
        return None

    def hooks_registered(self) -> int:
        """A number that changes whenever a hook is put on any of its objects."""
        return 0

    def unobserved(self) -> contextlib.AbstractContextManager[Any]:
        """Keeps the user's code out of what the inspector asks of an array."""
        return contextlib.nullcontext()

    def rerunning(self) -> contextlib.AbstractContextManager[Any]:
        """Keeps it from warning of what is only so because a tool runs the code again, on a stream of its own."""
        return contextlib.nullcontext()

    def meeting_of(self, group: Group | None) -> Meeting | None:
        """Where the ranks of that group, or else of the whole job, can agree with no collective."""
        return None

    def modes_now(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        """What enters this thread's present modes again, such as autocast, to run eagerly what is now captured."""
        return contextlib.nullcontext

    def guarding_rerun(
        self, fill: int, before_write: Callable[[Array], None] | None
    ) -> contextlib.AbstractContextManager[Any]:
        """Fill new memory with that byte, tell of each write to old memory, and audit the files that it writes."""
        return contextlib.nullcontext()

    def weakly(self, array: Any) -> Callable[[], Any]:
        """Gives one of its arrays, or one just like it, for as long as the program keeps its memory; then None."""
        return weakref.ref(array)

    def ungraphed(self, function: Any) -> Callable[..., Any]:
        """A callable as it was before the library graphed it."""
        return function

    def whole_memory_of(self, owner: object) -> AddressRange | None:
        """All that an `Array.owner` of this library owns."""
        return None

    def is_graph(self, value: object) -> bool:
        return False

    def parts(self, value: Any) -> Iterator[tuple[Step, object]] | None:
        """What is inside one of the library's objects, under the names that a user would type; else None."""
        return None

    def attribute(self, value: Any, name: str) -> tuple[Step, object] | None:
        """An attribute of one of the library's objects that is not in its `__dict__`, such as a module's weight."""
        return None

    def items(self, value: Any) -> dict[str, Any] | None:
        """The contents of one of the library's containers, by the names of the attributes that hold them."""
        return None

    def forward_of(self, value: object) -> str | None:
        """The name of the method that runs when one of the library's modules is called; None for anything else."""
        return None

    def hooks_of(self, module: Any) -> Iterable[tuple[Step, object]]:
        """What else calling that module reads."""
        return ()

    def passes_of(self, kind: type) -> tuple[str, ...]:
        """The methods of a user's class that the library calls by itself, as it does an autograd function's."""
        return ()

    def is_constant(self, value: object) -> bool:
        """Whether it is an immutable value that holds no memory, such as a dtype."""
        return False

    def is_rewritten(self, code: types.CodeType) -> bool:
        """Whether its compiler made that code, which then no longer does what its source says."""
        return False

    def hidden_state(self, value: Any) -> Mutable | None:
        """What a run may change about one of the library's objects, beyond its Python attributes and its contents."""
        return None

    def hidden_parts(self, value: Any) -> Iterable[tuple[str, object]]:
        """What it refers to, beyond its Python attributes; each with the text that leads there."""
        return ()

    def generator_state(self, value: Any) -> Mutable | None:
        return None

    def holds_autograd_graph(self, array: Any) -> bool:
        return False

    def version_of(self, value: object) -> int | None:
        """For one of its arrays, a number that changes whenever the array is written."""
        return None

    def address_of_owner(self, owner: object) -> int | None:
        """Where an `Array.owner` of this library has its memory now, if that can move."""
        return None

    def views_of(self, owner: object) -> int:
        """How many arrays share an owner's memory without a Python reference to it."""
        return 0

    def find_views(self, owner: object, known: Container[int], count: int | None) -> list[tuple[object, Array]]:
        """The arrays on an owner's memory whose ids are not `known`. `count` is how many to expect, if it is known."""
        return []

    def find_borrowers(self, addresses: Container[int]) -> list[Array]:
        """Its recent arrays that start at one of those addresses, and do not own their memory."""
        return []

    def guards_its_memory(self, owner: object) -> bool:
        """Whether an owner's memory is certain to be there for as long as the owner lives and has not moved."""
        return False

    def segments(self, pools: Collection[PoolId] | None = None) -> list[Segment]:
        """All, or those of some private pools."""
        return []

    def streams_in_use(self) -> list[int]:
        """Those on which this thread or another may be capturing."""
        return []

    def generators(self) -> dict[str, Any]:
        """Its global random number generators, by what a sentence calls them."""
        return {}

    def hide_from_compiler(self, *callbacks: Callable[..., Any]) -> None:
        """Keep its compiler out of callbacks that run in the middle of compiled code."""

    def observing(self, seen: Observations, device: int) -> contextlib.AbstractContextManager[Any]:
        """Fill in `seen` while a capture runs, whoever began it, and change nothing about that capture."""
        return contextlib.nullcontext()

    def watching(self, events: GraphEvents) -> contextlib.AbstractContextManager[Any]:
        """Report the captures and replays that others make."""
        return contextlib.nullcontext()

    def watching_work(self, events: WorkEvents) -> contextlib.AbstractContextManager[Any]:
        """Report its operators and waits outside captures."""
        return contextlib.nullcontext()

    def finding_blockers(
        self, stream: int, report: Callable[[Blocker], None]
    ) -> contextlib.AbstractContextManager[Any] | None:
        """Report, during an eager run on that stream, what a capture would refuse. None if it cannot tell."""
        return None

    def set_up(self, device: int) -> CaptureSetup | None:
        """For a capture of ours. None if the library cannot use the GPU."""
        return None


def release_of(version: str) -> tuple[int, ...]:
    """The major and minor number. A preview such as 2.12.0a0 already behaves as its release."""
    return Version(version).release[:2]


def require_version(library: str, found: str, needed: tuple[int, int]) -> None:
    if release_of(found) < needed:
        raise OptionError(f"Capturing needs {library} {needed[0]}.{needed[1]} or later, and this is {found}.")
