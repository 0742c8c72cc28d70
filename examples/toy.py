"""A tiny array library on cuda.bindings, so that the notebooks run on any GPU, or on the emulated device, with nothing
else installed. It launches on `cgi.stream()`, as your own cuda.bindings code would."""

import ctypes
import functools
import subprocess
import sys
from importlib import resources
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi

_BLOCK = 256
_GPU_PROBE = "from cudagraph_inspector.driver.availability import obstacle; raise SystemExit(obstacle() is not None)"


def check(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise RuntimeError(result[0].name)
    return result[1] if len(result) == 2 else result[1:]


@functools.cache
def start() -> str:
    """Make a context current, on the GPU if there is one, and return the device's name."""
    # Probe in a subprocess: once this process has loaded a real driver, the emulator cannot replace it.
    if cgi.emulator.is_installed() or subprocess.run([sys.executable, "-c", _GPU_PROBE], check=False).returncode:
        cgi.emulator.install()
    check(cuda.cuInit(0))
    check(cuda.cuCtxSetCurrent(check(cuda.cuDevicePrimaryCtxRetain(0))))
    _module()
    return check(cuda.cuDeviceGetName(256, 0)).partition(b"\0")[0].decode()


def ptx() -> bytes:
    return resources.files(__package__).joinpath("kernels.ptx").read_bytes() + b"\0"


def recording(name: str) -> "cgi.Snapshot":
    """Load a graph that was recorded on a GPU."""
    with resources.as_file(resources.files(__package__).joinpath("recordings", f"{name}.json.gz")) as path:
        return cgi.load(path)


@functools.cache
def _module() -> Any:
    return check(cuda.cuModuleLoadData(ptx()))


def launch(name: str, *arguments: Any, stream: Any = None, module: Any = None) -> None:
    """Launch a kernel. Arrays and CUdeviceptrs are passed as pointers, and the last argument is the size."""
    values = tuple(a.address if isinstance(a, Array) else a if isinstance(a, float) else int(a) for a in arguments)
    kinds = tuple({float: ctypes.c_float, int: ctypes.c_int}.get(type(a), ctypes.c_void_p) for a in arguments)
    function = check(cuda.cuModuleGetFunction(module or _module(), name.encode()))
    blocks = -(-values[-1] // _BLOCK)
    stream = cgi.stream() if stream is None else stream
    check(cuda.cuLaunchKernel(function, blocks, 1, 1, _BLOCK, 1, 1, 0, stream, (values, kinds), 0))


class Array:
    """A vector of float32 on the device, which is freed with its last reference."""

    def __init__(self, size: int, value: float | None = None) -> None:
        self.size, self.nbytes, self.address = size, 4 * size, 0
        self.address = int(check(cuda.cuMemAlloc(self.nbytes)))
        if value is not None:
            self.fill(value)

    def __del__(self, free: Any = cuda.cuMemFree, is_exiting: Any = sys.is_finalizing) -> None:
        # At exit, some releases of the bindings have already lost their own globals.
        if self.address and not is_exiting():
            free(self.address)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"shape": (self.size,), "typestr": "<f4", "data": (self.address, False), "version": 3}

    def fill(self, value: float, stream: Any = None) -> None:
        launch("fill", self, float(value), self.size, stream=stream)

    def zero(self, stream: Any = None) -> None:
        check(cuda.cuMemsetD32Async(self.address, 0, self.size, cgi.stream() if stream is None else stream))

    def copy_(self, source: "Array | np.ndarray", stream: Any = None) -> None:
        address = source.address if isinstance(source, Array) else source.ctypes.data
        check(cuda.cuMemcpyAsync(self.address, address, self.nbytes, cgi.stream() if stream is None else stream))

    def clone(self) -> "Array":
        twin = Array(self.size)
        twin.copy_(self)
        return twin

    def numpy(self) -> np.ndarray:
        host = np.empty(self.size, np.float32)
        check(cuda.cuMemcpyDtoH(host, self.address, self.nbytes))
        return host

    def __repr__(self) -> str:
        return f"Array({np.array2string(self.numpy(), threshold=6, separator=', ')})"


def _elementwise(name: str, x: Array, *others: Any, out: Array | None, stream: Any) -> Array:
    out = out or Array(x.size)
    launch(name, out, x, *others, x.size, stream=stream)
    return out


def scale(x: Array, factor: float, out: Array | None = None, stream: Any = None) -> Array:
    return _elementwise("scale", x, float(factor), out=out, stream=stream)


def add(a: Array, b: Array, out: Array | None = None, stream: Any = None) -> Array:
    return _elementwise("add", a, b, out=out, stream=stream)


def relu(x: Array, out: Array | None = None, stream: Any = None) -> Array:
    return _elementwise("relu", x, out=out, stream=stream)


def new_stream() -> Any:
    return check(cuda.cuStreamCreate(1))


def wait(waiter: Any, other: Any) -> None:
    """Make later work on `waiter` follow the work so far on `other`."""
    event = check(cuda.cuEventCreate(2))
    check(cuda.cuEventRecord(event, other))
    check(cuda.cuStreamWaitEvent(waiter, event, 0))
    check(cuda.cuEventDestroy(event))
