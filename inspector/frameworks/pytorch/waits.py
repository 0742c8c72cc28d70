"""Hear of the events and waits that torch makes, in C++ too."""

import builtins
import contextlib
from collections.abc import Callable, Iterator

from . import private
from .compiler import hide_from_compiler


@contextlib.contextmanager
def reporting(**callbacks: Callable[..., object]) -> Iterator[None]:
    """By the names of torch's registries. Its reports cannot be switched off again, only left with no listener."""
    _let_our_tuples_import()
    private.activate_gpu_trace()
    with contextlib.ExitStack() as stack:
        for name, callback in callbacks.items():
            registry = private.gpu_trace[name]
            hide_from_compiler(callback, registry.fire_callbacks)
            registry.add_callback(callback)
            stack.callback(registry.callback_list.remove, callback)
        yield


def _let_our_tuples_import() -> None:
    """torch imports a module for each report. That fails, loudly, if a collection frees a tensor while a named tuple
    is being made, because its constructor has no builtins. The inspector makes a great many."""
    for kind in tuple.__subclasses__():
        if kind.__module__.startswith(__name__.partition(".")[0]):
            getattr(kind.__new__, "__globals__", {})["__builtins__"] = vars(builtins)
