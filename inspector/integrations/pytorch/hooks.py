"""Intercept torch's operators, in every thread, without changing what they do.

A dispatch mode will not do: under one, torch takes every tensor for a subclass and picks other backward formulas. Nor
will a dispatch key of our own, which fails the guards of compiled code. So while anyone listens, each operator has a
kernel of ours. At BackendSelect, the last step before the device's own kernel, that is taken on every device. While
only the GPU is of interest, most stand in place of the CUDA kernel instead, where code on the CPU never meets them.
"""

import collections
import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ..events import wrapped
from . import private
from .compiler import hide_from_compiler
from .dispatch import CANNOT_BE_HOOKED, EMULATORS_KERNELS, Schema

_EVERY_DEVICE, _COMPOSITE = "BackendSelect", "CompositeExplicitAutograd"
_GPU_KEYS = ("CUDA", "SparseCUDA", "SparseCsrCUDA", "QuantizedCUDA")
# The inspector's own operator, the profiler's ranges, and torch's inner forms of others.
_LEFT_OUT = ("prims::", "profiler::", "_native::")
# The operators that may wait without a tag that says so: copies, and libraries that solve, plan and tune.
_MAY_WAIT = ("aten.copy_", "aten.linalg_", "aten._linalg_", "aten.cudnn_", "aten._fft_")
_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# Before 2.9 a kernel that has been replaced cannot be called.
_CAN_REPLACE_KERNELS = hasattr(torch.library, "get_kernel")
_PACKAGE = str(Path(__file__).parents[2])

# Packages whose threads never call torch, and the standard library's functions that may call it directly.
_TOOLS = ("ipykernel", "IPython", "jupyter_client", "zmq", "debugpy", "execnet", "tqdm")
_THREAD_STARTS = (("threading", "run"), ("concurrent", "run"))


class Operator:
    """An operator's overload. A factory has no tensor to tell its device by, so it has a BackendSelect kernel."""

    def __init__(self, full_name: str, is_factory: bool) -> None:
        name, _, overload = full_name.partition(".")
        self.full_name, self.name, self.is_factory = full_name, name.replace("::", "."), is_factory
        self.handle = private.find_operator(name, overload)
        self.is_aten, self.tags = name.startswith("aten::"), set(private.find_overload(name, overload)[2])
        self.has_waiting_tag = bool(self.tags & _WAITING_TAGS)
        self.is_collective = name.startswith("c10d::")
        arguments = self.handle.schema().arguments
        self.is_view = torch.Tag.inplace_view in self.tags or any(
            argument.alias_info and not argument.alias_info.is_write for argument in arguments
        )

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema(self.handle.schema())


# A listener takes the operator, its arguments by name, the call and whether it uses the GPU, and returns the result.
Listener = Callable[[Operator, dict[str, Any], Callable[[], Any], bool], Any]
# An inner listener takes an operator that ran inside another, its arguments and its result.
InnerListener = Callable[[Operator, dict[str, Any], Any], None]


class _OperatorState(threading.local):
    is_inside_operator = False
    on_inner: InnerListener | None = None


class _Kernels:
    """Our kernels for all operators: on every device if `on_host`, or else on the GPU alone where possible."""

    def __init__(self, on_host: bool) -> None:
        self._on_host = on_host
        self._libraries: dict[tuple[str, str], Any] = {}
        self._operators: dict[str, Operator | None] = {}
        self.replaced: dict[tuple[str, str], Any] = {}

    @property
    def are_registered(self) -> bool:
        return bool(self._libraries)

    def register(self) -> None:
        """Register our kernel for every operator that has none yet, including those defined since the last call."""
        for operator in self._operators.values():
            if operator and not operator.is_aten:
                vars(operator).pop("schema", None)
        names = {key: set(private.registrations_for(key)) for key in (*_GPU_KEYS, _COMPOSITE)}
        if new := set().union(*names.values()) - self._operators.keys():
            factories = set(private.registrations_for(_EVERY_DEVICE))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                for name in new:
                    self._operators[name] = operator = _operator(name, name in factories)
                    if operator:
                        self._hook(
                            operator, [key for key in _GPU_KEYS if name in names[key]], name in names[_COMPOSITE]
                        )

    def _hook(self, operator: Operator, keys: list[str], is_composite: bool) -> None:
        name = operator.full_name
        if not self._on_host and (kernels := _gpu_kernels(operator, keys, is_composite)):
            for key, (kernel, call) in kernels.items():
                self.replaced[name, key] = kernel
                self._add(name, key, functools.partial(_dispatch, operator, call, True))
            return
        if not operator.is_factory:
            self._add(name, _EVERY_DEVICE, functools.partial(_select, operator, operator.handle.redispatch_boxed))
        # If a factory's own kernel cannot be called, only the operators inside it are reported.
        elif operator.is_aten and _CAN_REPLACE_KERNELS:
            kernel = self.replaced[name, _EVERY_DEVICE] = _kernel_of(name, _EVERY_DEVICE)
            self._add(name, _EVERY_DEVICE, functools.partial(_select, operator, kernel.call_boxed))

    def overridden(self, name: str) -> None:
        """Hook an operator again at BackendSelect, since the program's own GPU kernel now hides ours."""
        if (operator := self._operators.get(name)) and any((name, key) in self.replaced for key in _GPU_KEYS):
            self._hook(operator, [], is_composite=False)

    def _add(self, name: str, key: str, kernel: Callable[..., Any]) -> None:
        namespace, _, rest = name.partition("::")
        if (namespace, key) not in self._libraries:
            self._libraries[namespace, key] = private.new_library("IMPL", namespace, key, __file__, 0)
        self._libraries[namespace, key].impl(rest, key, kernel, True)

    def unregister(self) -> None:
        # One C-level call unregisters them all, so that no interrupt can cut it short.
        collections.deque(map(private.unregister, self._libraries.values()), maxlen=0)
        for table in (self._libraries, self._operators, self.replaced):
            table.clear()


_thread = _OperatorState()
_listeners: list[Listener] = []
_host_listeners: list[Listener] = []
_collective_listeners: list[Callable[[Operator, dict[str, Any]], None]] = []
_everywhere, _gpu_only = _Kernels(on_host=True), _Kernels(on_host=False)
_aten_operators: dict[str, Operator] = {}
_patches = contextlib.ExitStack()
_changing = threading.Lock()
_hooks_host = False


@contextlib.contextmanager
def listening(listener: Listener, on_host: bool = True) -> Iterator[None]:
    """Send outermost operators to `listener`. Without `on_host`, operators on the CPU may be left out."""
    global _hooks_host
    if private.NAMES.lacks(private.OPERATORS):
        yield
        return
    on_host |= not _CAN_REPLACE_KERNELS
    try:
        with _changing:
            _listeners.append(listener)
            if on_host:
                _host_listeners.append(listener)
            if not (_everywhere.are_registered or _gpu_only.are_registered):
                _patch_torch()
            if not on_host or _gpu_only.are_registered:
                _gpu_only.register()
            if on_host:
                _hooks_host = True
                _everywhere.register()
        yield
    finally:
        with _changing:
            for listeners in (_listeners, _host_listeners):
                listeners[:] = [other for other in listeners if other is not listener]
            if not _listeners and not _may_be_in_use():
                _everywhere.unregister()
                _gpu_only.unregister()
                _patches.close()
                _hooks_host = False


@contextlib.contextmanager
def intercepting_collectives(callback: Callable[[Operator, dict[str, Any]], None]) -> Iterator[None]:
    """Report each GPU collective before its launch, even inside another operator. This needs `listening`."""
    _collective_listeners.append(callback)
    try:
        yield
    finally:
        _collective_listeners.remove(callback)


def hook_host_operators(is_needed: bool) -> None:
    """Turn the hooks for CPU operators on or off, unless a listener with `on_host` needs them.

    Captures come in bursts, so the hooks that a capture registered stay until this is called.
    """
    global _hooks_host
    if is_needed != _hooks_host and _listeners and not _host_listeners:
        with _changing:
            _hooks_host = is_needed
            if is_needed:
                _everywhere.register()
            elif not _may_be_in_use():
                _everywhere.unregister()


def call_reporting_inner_operators(call: Callable[[], Any], on_inner: InnerListener) -> Any:
    """Make a listener's `call`, and report the operators inside it to `on_inner`."""
    __tracebackhide__ = True
    outer = _thread.on_inner
    try:
        _thread.on_inner = on_inner if outer is None else functools.partial(_tell_both, outer, on_inner)
        return call()
    finally:
        _thread.on_inner = outer


def _tell_both(first: InnerListener, second: InnerListener, *event: Any) -> None:
    first(*event)
    second(*event)


def _may_be_in_use() -> bool:
    """Tell whether another thread may be inside an operator now.

    Our kernels must then stay registered, since a thread that waits for the GIL in one would find it freed.
    """
    frames = sys._current_frames()
    # This frame would hold itself, and with that its callers' graphs and tensors, until a garbage collection.
    del frames[threading.get_ident()]
    places = ((str(f.f_globals.get("__name__")).partition(".")[0], f.f_code.co_name) for f in frames.values())
    return any(
        (package not in sys.stdlib_module_names and package not in _TOOLS) or (package, function) in _THREAD_STARTS
        for package, function in places
    )


def _operator(name: str, is_factory: bool) -> Operator | None:
    """Return the operator to hook, or None. Only aten operators are cached, since a custom one's handle may die."""
    if name.startswith(_LEFT_OUT) or name == CANNOT_BE_HOOKED:
        return None
    try:
        operator = _aten_operators.get(name) or Operator(name, is_factory and name.startswith("aten::"))
    except RuntimeError:
        # A kernel was registered for an operator that nobody has defined.
        return None
    if operator.is_aten:
        _aten_operators[name] = operator
    return None if operator.is_view else operator


def _gpu_kernels(operator: Operator, keys: list[str], is_composite: bool) -> dict[str, tuple[Any, Callable[..., Any]]]:
    """Return the GPU kernels that ours can replace, by dispatch key, with the way to call each. Empty if none.

    A kernel that is called directly keeps the GIL, so one that may wait for the GPU has to be reached through the
    dispatcher. Only a composite one still can be, under a backend that nobody uses.
    """
    may_wait = operator.has_waiting_tag or operator.name.startswith(_MAY_WAIT)
    if not operator.is_aten or operator.name == "aten._pin_memory" or (may_wait and not is_composite):
        return {}
    found = {}
    hooked_keys = set() if may_wait else set(keys)
    if is_composite:
        hooked_keys.add("CUDA")
    for key in hooked_keys:
        kernel = _kernel_of(operator.full_name, key)
        is_emulators = _PACKAGE in (origin := repr(kernel))
        # A kernel that the program registered in Python may be removed while we still call it.
        if not is_emulators and (".cpp:" not in origin or (may_wait and key in keys)):
            return {}
        direct = (
            EMULATORS_KERNELS.get((operator.full_name, key), kernel.call_boxed) if is_emulators else kernel.call_boxed
        )
        is_direct = is_emulators or not may_wait
        found[key] = kernel, direct if is_direct else functools.partial(_call_composite, operator.handle)
    return found


def _kernel_of(name: str, key: str) -> Any:
    return private.get_kernel(name, getattr(private.DispatchKey, key))


def _call_composite(handle: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return handle.redispatch_boxed(private.key_set(private.DispatchKey.PrivateUse3), *args, **kwargs)


def _patch_torch() -> None:
    hide_from_compiler(_dispatch, _select, _new_tensor, _Constructor.__get__)
    _patches.close()
    _patches.enter_context(mock.patch.object(torch.Tensor, "__new__", _Constructor(_new_tensor)))
    if _CAN_REPLACE_KERNELS:
        _patches.enter_context(wrapped(private.EXTENSION, **{private.KERNEL_GETTER: _kernel_beneath_ours}))
        _patches.enter_context(wrapped(torch.library.Library, impl=_noting_override))


class _Constructor(staticmethod):
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Return our constructor, except to Dynamo's import, which must record torch's permanent one as traceable."""
        is_noting = str(sys._getframe(1).f_globals.get("__name__")).startswith(private.COMPILERS_SUBSTITUTES)
        return private.new_tensor if is_noting else _new_tensor


def _new_tensor(*args: Any, **kwargs: Any) -> Any:
    """Construct a tensor. A subclass needs `make_subclass`, since a tensor that went through Python keeps its type."""
    __tracebackhide__ = True
    if (
        not args
        or args[0] is torch.Tensor
        or any(isinstance(argument, torch.Tensor) for argument in (*args, *kwargs.values()))
    ):
        return private.new_tensor(*args, **kwargs)
    return private.make_subclass(args[0], private.new_tensor(torch.Tensor, *args[1:], **kwargs))


def _kernel_beneath_ours(get_kernel: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """Return the kernel that ours replaced. A program may keep it as a fallback, and ours is temporary."""
    if __file__ not in repr(kernel := get_kernel(*args, **kwargs)):
        return kernel
    place = args[0], str(args[1]).rpartition(".")[2]
    return _gpu_only.replaced.get(place) or _everywhere.replaced.get(place) or kernel


def _noting_override(impl: Callable[..., None], library: Any, args: Any, kwargs: Any) -> None:
    impl(*args, **kwargs)
    given = dict(zip(("op_name", "fn", "dispatch_key"), args, strict=False), **kwargs)
    if (given.get("dispatch_key") or library.dispatch_key) in _GPU_KEYS:
        name = given["op_name"] if type(given["op_name"]) is str else given["op_name"].name()
        _gpu_only.overridden(name if "::" in name else f"{library.ns}::{name}")


def _select(operator: Operator, kernel: Callable[..., Any], keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    below, on_gpu = _beneath(keys.raw_repr())
    on_gpu = on_gpu or getattr(kwargs.get("device"), "type", None) == "cuda"
    return _dispatch(operator, kernel, on_gpu, keys if operator.is_factory else below, *args, **kwargs)


@functools.cache
def _beneath(raw_keys: int) -> tuple[Any, bool]:
    """Return the dispatch keys below BackendSelect, and whether they include a GPU's."""
    keys = private.keys_from_number(raw_keys) & private.keys_after(private.DispatchKey.BackendSelect)
    return keys, "CUDA" in str(keys)


def _dispatch(
    operator: Operator, kernel: Callable[..., Any], on_gpu: bool, keys: Any, /, *args: Any, **kwargs: Any
) -> Any:
    __tracebackhide__ = True
    schema, listeners = operator.schema, _listeners[:]
    if operator.is_collective and on_gpu:
        for callback in _collective_listeners[:]:
            callback(operator, schema.by_name(args, kwargs))
    if _thread.is_inside_operator or not listeners:
        result = schema.call(kernel, keys, args, kwargs)
        if _thread.on_inner:
            _thread.on_inner(operator, schema.by_name(args, kwargs), result)
        return result
    call, given = functools.partial(schema.call, kernel, keys, args, kwargs), schema.by_name(args, kwargs)
    outermost = listeners.pop()
    for listener in listeners:
        call = functools.partial(listener, operator, given, call, on_gpu)
    # Python 3.11 runs all code slowly while a trace function is set, and torch's own operators have no line to follow.
    tracer = sys.gettrace()
    is_paused = operator.is_aten and getattr(tracer, "may_pause", False)
    try:
        _thread.is_inside_operator = True
        if is_paused:
            sys.settrace(None)
        return outermost(operator, given, call, on_gpu)
    finally:
        _thread.is_inside_operator = False
        if is_paused:
            sys.settrace(tracer)
