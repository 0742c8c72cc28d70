"""Compute Triton's kernels, including Inductor's, by running Triton's own interpreter on the launch's arguments."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import triton
import triton.language as tl
import wrapt
from triton.language import core  # noqa: F401
from triton.language.extra import libdevice
from triton.runtime import interpreter

from .. import computations, memory, noise
from ..computations import Computation, FailedAssertion, Launch
from ..modules import Function
from . import triton_blocks, triton_floats, triton_logic, triton_reductions
from .triton_programs import Programs

# torch has these functions of libdevice under other names.
_TORCH_NAMES = {
    "nearbyint": "round",
    "rint": "round",
    "llrint": "round",
    "isfinited": "isfinite",
    "finitef": "isfinite",
    "rcp_rn": "reciprocal",
    # Rounding to the nearest value is torch's own mode.
    **{f"{name}_rn": name for name in ("add", "sub", "mul", "div", "sqrt", "rsqrt")},
}


def install() -> None:
    wrapt.wrap_function_wrapper(triton.compiler.CompiledKernel, "_init_handles", _load)
    wrapt.wrap_function_wrapper(triton.compiler.ASTSource, "make_ir", _not_while_interpreting)
    wrapt.wrap_function_wrapper(triton.runtime.jit.DependenciesFinder, "visit_FunctionDef", _not_while_interpreting)
    wrapt.register_post_import_hook(_patch_driver, "triton.backends.nvidia.driver")


def _patch_driver(driver: Any) -> None:
    wrapt.wrap_function_wrapper(driver, "CudaLauncher.__call__", _launch)
    driver.CudaDriver.get_benchmarker = lambda _: _run_once


def _launch(wrapped: Callable[..., None], launcher: Any, args: Any, kwargs: Any) -> None:
    """Launch a kernel, and let torch say why a tensor has no address.

    Triton's launcher hides that reason. The launcher that Inductor uses on a GPU shows it.
    """
    try:
        return wrapped(*args, **kwargs)
    except TypeError as error:
        hidden = error
    for argument in args:
        if hasattr(argument, "data_ptr"):
            argument.data_ptr()
    raise hidden


def _run_once(kernel_call: Callable[[], None], quantiles: Any = None, **_: Any) -> Any:
    """Replace the benchmark of `triton.autotune`, which then takes the first configuration that runs."""
    device = triton.runtime.driver.active.get_device_interface()
    kernel_call()
    # Real timing waits for the device, which breaks a capture.
    device.synchronize()
    return [1.0] * len(quantiles) if quantiles else 1.0


def _load(wrapped: Callable[..., None], kernel: Any, args: Any, kwargs: Any) -> None:
    is_new = kernel.module is None
    wrapped(*args, **kwargs)
    if is_new and isinstance(kernel.src, triton.compiler.ASTSource):
        Function.from_handle(kernel.function).computation = _Interpreted(kernel.src)


def _not_while_interpreting(wrapped: Callable[..., Any], source: Any, args: Any, kwargs: Any) -> Any:
    """Wait for any running kernel, because the compiler must not see the interpreter's patches to `tl`."""
    with computations.running:
        return wrapped(*args, **kwargs)


class _Interpreted(Computation):
    def __init__(self, source: Any) -> None:
        super().__init__(source.name)
        self._source = source

    def run(self, launch: Launch) -> None:
        function = _rewritten(self._source.fn.fn)
        with _interpreting():
            arguments = dict(self._arguments(launch.arguments))
            grid = triton_blocks.merge(self.name, self._source.fn.src, arguments, launch.grid[0]), *launch.grid[1:]
            Programs(self.name, functools.partial(function, **arguments), grid, launch.is_cooperative).run()

    def _arguments(self, given: list[bytes]) -> Iterator[tuple[str, Any]]:
        """Yield every argument by name, including the constants that the compiler removed from the parameters."""
        remaining = iter(given)
        for index, name in enumerate(self._source.fn.arg_names):
            yield name, self._argument((index,), self._source.signature.get(name, "constexpr"), remaining)

    def _argument(self, path: tuple[int, ...], kind: Any, remaining: Iterator[bytes]) -> Any:
        """Each item of a tuple is a parameter of its own, or a constant. `path` has the indices that lead to it."""
        if self._source.fn.params[path[0]].is_constexpr and path in self._source.constants:
            return self._source.constants[path]
        if isinstance(kind, tuple):
            return tuple(self._argument((*path, at), part, remaining) for at, part in enumerate(kind))
        if kind == "constexpr":
            return interpreter._implicit_cvt(self._source.constants[path])
        return triton_floats.argument(next(remaining), tl.str_to_ty(kind, None))


@functools.cache
def _rewritten(plain: Any) -> Callable[..., Any]:
    """Return the function rewritten for the interpreter, with a copy of the globals, which that adds to."""
    names = plain.__globals__ | triton_logic.HELPERS
    function = types.FunctionType(plain.__code__, names, None, plain.__defaults__, plain.__closure__)
    function.__annotations__ = plain.__annotations__
    rewriter = interpreter.FunctionRewriter(function)
    rewriter.ast_transformer = triton_logic.Transformer()
    # The rewriter's own method would compute the function's cache key, which fails while the language is patched.
    rewriter._get_jit_fn_file_line = lambda: (plain.__code__.co_filename, plain.__code__.co_firstlineno)
    return rewriter.rewrite_ast()


@contextlib.contextmanager
def _interpreting() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # `_patch_lang` patches the `tl` and the `core` that it finds among a function's globals.
        stack.callback(interpreter._patch_lang(_call).restore)
        replacements = [
            (interpreter, "_interpreter", _DeviceMemory(interpreter._interpreter)),
            (triton.JITFunction, "__call__", _call),
            (tl, "device_assert", _assert),
            # Programmatic dependent launch lets kernels overlap. Here a stream's kernels run one after another.
            *((tl.extra.cuda, name, lambda: None) for name in ("gdc_wait", "gdc_launch_dependents")),
            *((libdevice, name, _math(name)) for name in _math_names()),
            # Only a debug build checks for overflow, and the check takes several steps for each integer sum.
            (interpreter.interpreter_builder, "options", interpreter.InterpreterOptions(sanitize_overflow=False)),
            *triton_floats.replacements(),
            (interpreter.ReduceOps, "generic_reduce", triton_reductions.reduce),
        ]
        for owner, name, replacement in replacements:
            stack.enter_context(mock.patch.object(owner, name, replacement, create=True))
        yield


def _call(jitted: Any, *args: Any, **kwargs: Any) -> Any:
    return _rewritten(jitted.fn)(*args, **kwargs)


def _assert(condition: Any, message: str = "", mask: Any = None) -> None:
    holds = interpreter.interpreter_semantic.to_tensor(condition).handle.data
    if not np.all(holds if mask is None else holds | ~mask.handle.data):
        raise FailedAssertion


@functools.cache
def _math_names() -> list[str]:
    return [name for name, value in vars(libdevice).items() if type(value) is types.FunctionType]


def _math(name: str) -> Callable[..., Any]:
    """Return torch's version of a libdevice function, which the interpreter lacks."""

    def call(*args: Any) -> Any:
        import torch

        if not hasattr(torch, _TORCH_NAMES.get(name, name)):
            raise NotImplementedError(f"it calls libdevice.{name}")
        tensors = [interpreter.interpreter_semantic.to_tensor(arg) for arg in args]
        inputs = (torch.from_numpy(np.array(data)) for data in np.broadcast_arrays(*(t.handle.data for t in tensors)))
        values = getattr(torch, _TORCH_NAMES.get(name, name))(*inputs).numpy()
        dtype = tl.int1 if values.dtype == bool else tl.int64 if name == "llrint" else tensors[0].dtype
        handle = interpreter.TensorHandle(values.astype(interpreter._get_np_dtype(dtype)), dtype)
        is_block = any(tensor.type.is_block() for tensor in tensors)
        return tl.tensor(handle, tl.block_type(dtype, list(values.shape)) if is_block else dtype)

    return call


class _DeviceMemory:
    """The interpreter's loads, stores and atomics, on the host memory behind the device's addresses."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def load(self, pointers: np.ndarray, mask: np.ndarray, other: np.ndarray, dtype: Any) -> np.ndarray:
        return self._real.load(_on_host(pointers, mask, other.itemsize), mask, other, dtype)

    def store(self, pointers: np.ndarray, values: np.ndarray, mask: np.ndarray) -> None:
        self._real.store(_on_host(pointers, mask, values.itemsize), values, mask)

    def atomic_rmw(self, operation: Any, pointers: np.ndarray, values: np.ndarray, mask: np.ndarray, order: Any) -> Any:
        if operation == self._real.RMW_OP.FADD:
            noise.add_to(values := values.copy())
        return self._real.atomic_rmw(operation, _on_host(pointers, mask, values.itemsize), values, mask, order)

    def atomic_cas(self, pointers: np.ndarray, expected: np.ndarray, values: np.ndarray, order: Any) -> Any:
        return self._real.atomic_cas(_on_host(pointers, True, values.itemsize), expected, values, order)


def _on_host(pointers: np.ndarray, mask: Any, itemsize: int) -> np.ndarray:
    used = np.broadcast_to(mask, pointers.shape).astype(bool)
    if not used.any():
        return pointers
    first, last = int(pointers[used].min()), int(pointers[used].max())
    try:
        return pointers - np.uint64(first) + np.uint64(memory.device_bytes(first, last + itemsize - first).ctypes.data)
    except memory.Fault:
        # The pointers may point into several buffers.
        moved = np.zeros(pointers.shape, np.uint64)
        moved[used] = [memory.device_bytes(address, itemsize).ctypes.data for address in pointers[used].tolist()]
        return moved
