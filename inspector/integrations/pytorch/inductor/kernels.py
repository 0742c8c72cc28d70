"""Intercept Inductor's own launches and allocations, which bypass torch's dispatcher."""

import contextlib
import functools
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ....model.location import Location
from ...events import wrapped
from ...triton import note_signature
from .. import private
from .generated import GeneratedCode
from .trees import running

# A wrapper takes the launch to make, Inductor's object for the kernel, and the kernel's arguments.
Around = Callable[[Callable[[], Any], Any, tuple[Any, ...]], Any]


def outputs_of(tuner: Any, arguments: tuple[Any, ...]) -> list[Any]:
    """Return the arguments that an Inductor kernel writes, by their names, and record the kernel's signature."""
    signature = (getattr(tuner, "triton_meta", None) or {}).get("signature", {})
    note_signature(tuner.fn.__name__, signature)
    return [value for name, value in zip(signature, arguments, strict=False) if re.fullmatch(r"(in_)?out_ptr\d+", name)]


def intercepting_launches(module: Any, around: Around) -> contextlib.AbstractContextManager[Any]:
    def launch(run: Callable[..., Any], tuner: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        return around(lambda: run(*args, **kwargs), tuner, args)

    return wrapped(module.CachingAutotuner, run=launch)


@contextlib.contextmanager
def observing_generated_code(around_launch: Around, on_allocation: Callable[[Any], None]) -> Iterator[None]:
    """Hook the loaded generated code for one capture. Code compiled during a capture cannot be captured anyway."""

    launcher = sys.modules.get(private.LAUNCHER)
    with contextlib.ExitStack() as stack:
        if launcher and not private.missing_from_compiler(launcher):
            stack.enter_context(intercepting_launches(launcher, around_launch))
            stack.enter_context(reporting_allocations(on_allocation))
        yield


@contextlib.contextmanager
def reporting_allocations(on_allocation: Callable[[Any], None]) -> Iterator[None]:
    """Report each tensor that the generated code loaded so far allocates."""

    def allocate(inner: Callable[..., Any], *args: Any) -> Any:
        on_allocation(tensor := inner(*args))
        return tensor

    loaded = sys.modules.get(private.CODE_CACHE)
    with contextlib.ExitStack() as stack:
        if loaded and not private.missing_from_compiler(loaded) and private.compilers_allocator():
            for names in [module.__dict__ for module in loaded.PyCodeCache.modules]:
                if inner := names.get(private.ALLOCATOR):
                    names[private.ALLOCATOR] = functools.partial(allocate, inner)
                    stack.callback(names.__setitem__, private.ALLOCATOR, inner)
        yield


def note_running_code(found: dict[str, Callable[[int], Location | None]]) -> None:
    """Add the running generated file to `found`, with a function from its lines to the user's."""
    file, graph, own_file = None, None, running.call.function.file if running.call else None
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if file is None and private.ALLOCATOR in frame.f_globals:
            if (file := frame.f_code.co_filename) in found:
                return
        elif file and graph is None and frame.f_code.co_qualname == "CompiledFxGraph.__call__":
            graph = frame.f_locals["self"]
        elif graph is not None and private.original_code(frame.f_code):
            own_file = own_file or frame.f_code.co_filename
            break
    if file and graph is not None:
        found[file] = GeneratedCode(graph, own_file).place_of
