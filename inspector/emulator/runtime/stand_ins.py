"""Helpers with which the stand-ins for NVIDIA's math libraries register entry points and launch kernels."""

import functools
import inspect
import itertools
from collections.abc import Callable

from .. import capture, work
from ..computations import Computation, Launch, NoStandIn
from ..entry_points import entry, uninterrupted
from ..handles import CallError
from ..modules import Function, Parameter
from ..streams import Stream
from .calls import enter_primary_context
from .kernels import built_in_module

Arguments = dict[str, int]


def offer(name: str, parameters: str, failed: int, function: Callable[[Arguments], None]) -> None:
    """Register a function that receives a word for each of `parameters`.

    A CUDA error becomes the library's status `failed`.
    """
    names = parameters.split()

    def call(*words: int) -> None:
        # Each library has a runtime of its own, so its errors never become the program's last error.
        enter_primary_context()
        try:
            function(dict(zip(names, words, strict=True)))
        except CallError:
            raise CallError(failed) from None

    signature = [inspect.Parameter(key, inspect.Parameter.POSITIONAL_ONLY, annotation=int) for key in names]
    call.__signature__ = inspect.Signature(signature)  # type: ignore[attr-defined]
    entry(name)(call)


def int32(word: int) -> int:
    """Return the int in a word's lower half. The upper half of an int's register or stack slot is garbage."""
    return (word + 2**31) % 2**32 - 2**31


class _Action(Computation):
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        super().__init__(name)
        self._action = action

    def run(self, launch: Launch) -> None:
        self._action()


@functools.cache
def _function(name: str, sizes: tuple[int, ...]) -> Function:
    offsets = itertools.accumulate(sizes, initial=0)
    parameters = [Parameter(offset, size) for offset, size in zip(offsets, sizes, strict=False)]
    function = Function(built_in_module(), name, parameters)
    function.computation = NoStandIn(name)
    return function


def kernel(name: str, arguments: list[int | bytes], computation: Computation | None) -> work.Kernel:
    """Return a kernel whose arguments are these pointers and structs."""
    raw = [value if isinstance(value, bytes) else value.to_bytes(8, "little") for value in arguments]
    return work.Kernel(_function(name, tuple(map(len, raw))), (1, 1, 1), (128, 1, 1), 0, raw, computation=computation)


def launch(name: str, stream: int, arguments: list[int | bytes], action: Callable[[], None] | None) -> None:
    """Launch a kernel that runs `action`. Inside a torch operator, the operator's computation replaces the action."""
    capture.submit(Stream.from_handle(stream), kernel(name, arguments, _Action(name, action) if action else None))


def launch_from_python(name: str, stream: int, arguments: list[int | bytes], action: Callable[[], None] | None) -> int:
    """Call `launch` from outside any driver call, and return CUDA's error code."""

    def call() -> None:
        enter_primary_context()
        launch(name, stream, arguments, action)

    return uninterrupted(call)
