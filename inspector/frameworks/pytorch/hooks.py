"""Hear of every torch operator, in every thread, without changing what it does.

A dispatch mode will not do: under one, torch takes every tensor for a subclass and picks other backward formulas. Nor
will a dispatch key of our own, which fails the guards of compiled code. So while anyone listens, each operator has a
kernel at BackendSelect. That is the last step before the device's own kernel, and it is always taken.
"""

import collections
import contextlib
import functools
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import Any

import torch

from .compiler import hide_from_compiler
from .dispatch import CANNOT_BE_HOOKED, Schema

_KEY = "BackendSelect"
_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
_KERNEL_KEYS = ("CUDA", "SparseCUDA", "SparseCsrCUDA", "QuantizedCUDA", "CompositeExplicitAutograd")
# The inspector's own operator, the profiler's ranges, torch's inner forms of others, and views made in place.
_LEFT_OUT = re.compile(
    r"(prims|profiler|_native)::|aten::(as_strided|resize|resize_as|set|squeeze|unsqueeze|t|transpose|detach)_\b"
)


# Packages whose threads never call torch, and the standard library's functions that may call it directly.
_TOOLS = ("ipykernel", "IPython", "jupyter_client", "zmq", "debugpy", "execnet", "tqdm")
_THREAD_STARTS = (("threading", "run"), ("concurrent", "run"))
# As zeros_like does, which never reads its tensor.
_TAKES_ONLY_SHAPES = re.compile(r"_like$|\.new_")
_LAUNCHES_NOTHING = re.compile("empty|resize|record_stream|is_|_choice|_unsafe_view")
_OVERWRITES = re.compile(r"\.(_foreach_)?(copy|fill|zero|uniform|normal|random|bernoulli)_$")


class Operator:
    """An operator's overload. A factory has no tensor to tell its device by, so it has a BackendSelect kernel."""

    def __init__(self, full_name: str, is_factory: bool) -> None:
        name, _, overload = full_name.partition(".")
        self.name, self.is_factory = name.replace("::", "."), is_factory
        self.takes_only_shapes = bool(_TAKES_ONLY_SHAPES.search(self.name)) and "out" not in overload
        self.launches_nothing = bool(_LAUNCHES_NOTHING.search(self.name))
        # What it writes, it does not read first.
        self.overwrites = bool(_OVERWRITES.search(self.name)) or not self.name.endswith("_")
        self.handle = torch._C._dispatch_find_schema_or_throw(name, overload)
        self.is_view = any(each.alias_info and not each.alias_info.is_write for each in self.handle.schema().arguments)

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema(self.handle.schema())


# Is given the operator, its arguments by name, the call to make and whether it uses the GPU. Returns its result.
Listener = Callable[[Operator, dict[str, Any], Callable[[], Any], bool], Any]


class _ThreadState(threading.local):
    is_inside_operator = False


_thread = _ThreadState()
_listeners: list[Listener] = []
_registrations: list[Any] = []
_changing = threading.Lock()
_operator = functools.cache(Operator)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """It hears of outermost operators."""
    try:
        with _changing:
            _listeners.append(listener)
            if not _registrations:
                _register()
        yield
    finally:
        with _changing:
            _listeners.remove(listener)
            # A thread that waits for the GIL in one of these kernels would find it freed. They then stay, and pass on.
            if not _listeners and not _may_be_in_use():
                collections.deque(map(methodcaller("reset"), _registrations), maxlen=0)
                _registrations.clear()


def _may_be_in_use() -> bool:
    """Whether another thread may be inside an operator now."""
    frames = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
    places = ((str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_name) for frame in frames)
    return any(
        (package not in sys.stdlib_module_names and package not in _TOOLS) or (package, function) in _THREAD_STARTS
        for package, function in places
    )


def _register() -> None:
    hide_from_compiler(_dispatch)
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    factories, libraries = set(registered(_KEY)), {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in {name for key in _KERNEL_KEYS for name in registered(key)}:
            if hook := _hook(name, name in factories):
                namespace, _, rest = name.partition("::")
                if namespace not in libraries:
                    _registrations.append(torch._C._dispatch_library("IMPL", namespace, _KEY))
                    libraries[namespace] = _registrations[-1]
                libraries[namespace].impl(rest, _KEY, hook, True)


def _hook(name: str, is_factory: bool) -> Callable[..., Any] | None:
    if _LEFT_OUT.match(name) or name == CANNOT_BE_HOOKED or not torch._C._dispatch_has_kernel(name):
        return None
    try:
        operator = _operator(name, is_factory)
    except RuntimeError:
        # A kernel was registered for an operator that nobody has defined.
        return None
    if operator.is_view:
        return None
    if not is_factory:
        return functools.partial(_dispatch, operator, operator.handle.redispatch_boxed)
    # Before 2.9 a factory's own kernel cannot be called, and only the operators that it uses are heard of.
    if name.startswith("aten::") and hasattr(torch.library, "get_kernel"):
        return functools.partial(_dispatch, operator, torch.library.get_kernel(name, _KEY).call_boxed)
    return None


def _dispatch(operator: Operator, kernel: Callable[..., Any], keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    call = functools.partial(operator.schema.call, kernel, keys if operator.is_factory else keys & _BELOW, args, kwargs)
    if _thread.is_inside_operator or not _listeners:
        return call()
    given = operator.schema.by_name(args, kwargs)
    on_gpu = _uses_gpu(keys.raw_repr()) or getattr(given.get("device"), "type", None) == "cuda"
    for listener in list(_listeners):
        call = functools.partial(listener, operator, given, call, on_gpu)
    try:
        _thread.is_inside_operator = True
        return call()
    finally:
        _thread.is_inside_operator = False


@functools.cache
def _uses_gpu(raw_keys: int) -> bool:
    return "CUDA" in str(torch._C.DispatchKeySet.from_raw_repr(raw_keys) & _BELOW)
