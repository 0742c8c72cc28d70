"""Compute CuPy's kernels: with NumPy's function of the same name if there is one, and otherwise from their PTX."""

import functools
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import wrapt
from cupy._core import _accelerator
from cupy.cuda import compiler
from cupy_backends.cuda.api import runtime

from .. import memory
from ..computations import Computation, Launch
from ..modules import Module
from ..runtime.redirect import redirect
from . import cupy_errors, cupy_precompiled

_SIGNATURE = re.compile(r'extern "C" __global__ void (\w+)\(([^)]*)\)')
_OWN_NAME = re.compile(r"cupy_(\w+?)(?:__\w+)?")
# From CuPy 14.3 on, a CArray also counts the core dimensions of a generalised ufunc.
_PARAMETER = re.compile(
    r"(const )?(?:CArray<(.+?), (\d+), \d, \d(?:, \d)?>|(CIndexer)<[^>]*>|([\w <>:]+?)) (\w+)(?:, |$)"
)
_TYPES = {
    "bool": "?",
    "signed char": "i1",
    "unsigned char": "u1",
    "short": "i2",
    "unsigned short": "u2",
    "int": "i4",
    "unsigned int": "u4",
    "long long": "i8",
    "unsigned long long": "u8",
    "float16": "f2",
    "float": "f4",
    "double": "f8",
    "complex<float>": "c8",
    "complex<double>": "c16",
}
_REDUCTIONS = ("sum", "prod", "mean", "max", "min", "argmax", "argmin", "any", "all", "nansum", "count_nonzero")
# Each function receives the output, for its shape, and then the inputs.
_NOT_UFUNCS: dict[str, Callable[..., Any]] = {
    "copy": lambda out, source: source,
    "fill": lambda out, value: value,
    "where": lambda out, *inputs: np.where(*inputs),
    "clip": lambda out, *inputs: np.clip(*inputs),
    "arange": lambda out, start, step: start + np.arange(out.size).reshape(out.shape) * step,
    "linspace": lambda out, start, step: start + np.arange(out.size).reshape(out.shape) * step,
}


def install() -> None:
    # Before 14.3, CuPy has the runtime linked in. Since then it calls that of cuda.bindings, which is redirected too.
    redirect(runtime)
    cupy_errors.install()
    cupy_precompiled.install()
    # CUB has a runtime of its own built in.
    _accelerator.set_routine_accelerators([])
    _accelerator.set_reduction_accelerators([])
    # CuPy then loads and caches PTX, which can be built for the host, in place of machine code.
    compiler._use_ptx = True
    wrapt.wrap_function_wrapper(compiler, "_compile_module_with_cache", _compile)


def _compile(wrapped: Callable[..., Any], instance: None, args: Any, kwargs: Any) -> Any:
    module = wrapped(*args, **kwargs)
    if (found := _SIGNATURE.search(args[0])) and hasattr(module, "ptr") and module.ptr:
        function = Module.from_handle(module.ptr).functions.get(found[1])
        if function and (computation := _with_numpy(found[1], found[2])):
            function.computation = computation
    return module


def _with_numpy(symbol: str, signature: str) -> Computation | None:
    own = _OWN_NAME.fullmatch(symbol)
    name = own[1] if own else ""
    parameters = _PARAMETER.findall(signature)
    if not all(indexer or _dtype(element or scalar) for _, element, _, indexer, scalar, _ in parameters):
        return None
    is_known = name in (*_REDUCTIONS, *_NOT_UFUNCS) or isinstance(getattr(np, name, None), np.ufunc)
    return _NumPyCall(name, parameters) if is_known else None


def _dtype(c_type: str) -> str | None:
    return _TYPES.get(c_type.removeprefix("thrust::"))


class _NumPyCall(Computation):
    def __init__(self, name: str, parameters: list[tuple[str, ...]]) -> None:
        super().__init__(name)
        self._parameters = parameters

    def run(self, launch: Launch) -> None:
        inputs: dict[str, Any] = {}
        outputs: list[np.ndarray] = []
        for (const, element, ndim, indexer, scalar, name), raw in zip(self._parameters, launch.arguments, strict=True):
            if element:
                array = _array(raw, np.dtype(_dtype(element)), int(ndim))
                if const:
                    inputs[name] = array
                else:
                    outputs.append(array)
            elif not indexer and name != "_block_stride":
                inputs[name] = np.frombuffer(raw, _dtype(scalar))[0]
        where = inputs.pop("_raw__where", True)
        for output, result in zip(outputs, self._results(list(inputs.values()), outputs[0]), strict=True):
            np.copyto(output, result, "unsafe", where)

    def _results(self, inputs: list[Any], output: np.ndarray) -> tuple[Any, ...]:
        if self.name in _REDUCTIONS:
            # The axes to reduce come first.
            return (getattr(np, self.name)(inputs[0].reshape(-1, output.size), axis=0).reshape(output.shape),)
        function = (
            functools.partial(_NOT_UFUNCS[self.name], output) if self.name in _NOT_UFUNCS else getattr(np, self.name)
        )
        result = function(*inputs)
        return result if isinstance(result, tuple) else (result,)


def _array(raw: bytes, dtype: np.dtype, ndim: int) -> np.ndarray:
    """Return a view of a CArray, whose bytes are the address, the size, the shape and the strides."""
    address, _, *layout = struct.unpack_from(f"<Q{1 + 2 * ndim}q", raw)
    return memory.device_array(address, dtype, layout[:ndim], layout[ndim:])
