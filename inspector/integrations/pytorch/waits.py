"""Hear of the events and waits that torch makes, in C++ too."""

import builtins
import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator

from . import private
from .compiler import hide_from_compiler


@contextlib.contextmanager
def reporting(**callbacks: Callable[..., object]) -> Iterator[None]:
    """By the names of torch's registries. Its reports cannot be switched off again, only left with no listener."""
    _let_our_tuples_import()
    private.activate_gpu_trace()
    _stop_memory_reports()
    with contextlib.ExitStack() as stack:
        for name, callback in callbacks.items():
            registry = private.gpu_trace[name]
            hide_from_compiler(callback, registry.fire_callbacks)
            registry.add_callback(callback)
            stack.callback(registry.callback_list.remove, callback)
        yield


@functools.cache
def _stop_memory_reports() -> None:
    """torch calls Python for each block that it frees, also while an exception unwinds the stack, and that call loses
    the exception: `(x * 2).view(7)` would raise SystemError. It has no switch for one kind of report, so it is given
    a copy of its table of methods, in which those for memory do nothing. Its own sanitizer keeps them if it is on."""
    target = private.trace_target
    if target is None or not target.value or private.gpu_trace["MemoryDeallocation"].callback_list:
        return
    libc, word = ctypes.CDLL(None), ctypes.sizeof(ctypes.c_void_p)
    libc.malloc.restype = ctypes.c_void_p
    # An interpreter points to an object, which points to the table. Never freed, since torch reports to the last.
    interpreter = libc.malloc(word * (2 + private.slot_count))
    their_table = ctypes.cast(target, ctypes.POINTER(ctypes.POINTER(ctypes.POINTER(ctypes.c_size_t))))[0][0]
    table = their_table[: private.slot_count]
    for slot in private.memory_report_slots:
        table[slot] = ctypes.cast(libc.abs, ctypes.c_void_p).value
    words = [interpreter + word, interpreter + 2 * word, *table]
    (ctypes.c_size_t * len(words)).from_address(interpreter)[:] = words
    target.value = interpreter


def _let_our_tuples_import() -> None:
    """torch imports a module for each report. That fails, loudly, if a collection frees an event while a named tuple
    is being made, because its constructor has no builtins. The inspector makes a great many."""
    for kind in tuple.__subclasses__():
        if kind.__module__.startswith(__name__.partition(".")[0]):
            getattr(kind.__new__, "__globals__", {})["__builtins__"] = vars(builtins)
