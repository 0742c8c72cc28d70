"""What the stand-ins for NVIDIA's math libraries share: their entry points, and the kernels that they launch."""

import functools
import inspect
import itertools
from collections.abc import Callable

from .. import capture, work
from ..computations import Computation, Launch, Missing
from ..entry_points import entry, uninterrupted
from ..handles import Failure
from ..modules import Function, Parameter
from ..streams import Stream
from .calls import enter_primary_context
from .kernels import built_in_module

Arguments = dict[str, int]


def offer(name: str, parameters: str, failed: int, function: Callable[[Arguments], None]) -> None:
    """The function gets a word for each of the `parameters`. `failed` is the library's status for an error of CUDA."""
    names = parameters.split()

    def call(*words: int) -> None:
        # Each library has a runtime of its own, so its errors never become the program's last error.
        enter_primary_context()
        try:
            function(dict(zip(names, words, strict=True)))
        except Failure:
            raise Failure(failed) from None

    signature = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY, annotation=int) for each in names]
    call.__signature__ = inspect.Signature(signature)  # type: ignore[attr-defined]
    entry(name)(call)


def int32(word: int) -> int:
    """The upper half of an int's register or stack slot holds anything."""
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
    function = Function(built_in_module(), name, [Parameter(*each) for each in zip(offsets, sizes, strict=False)])
    function.computation = Missing(name)
    return function


def kernel(name: str, arguments: list[int | bytes], computation: Computation | None) -> work.Kernel:
    """One with these pointers and structs."""
    raw = [each if isinstance(each, bytes) else each.to_bytes(8, "little") for each in arguments]
    return work.Kernel(_function(name, tuple(map(len, raw))), (1, 1, 1), (128, 1, 1), 0, raw, computation=computation)


def launch(name: str, stream: int, arguments: list[int | bytes], action: Callable[[], None] | None) -> None:
    """Inside one of torch's operators, that takes `action`'s place."""
    capture.submit(Stream.from_handle(stream), kernel(name, arguments, _Action(name, action) if action else None))


def launch_from_python(name: str, stream: int, arguments: list[int | bytes], action: Callable[[], None] | None) -> int:
    """As `launch`, from outside any driver call. Returns CUDA's code."""

    def call() -> None:
        enter_primary_context()
        launch(name, stream, arguments, action)

    return uninterrupted(call)
