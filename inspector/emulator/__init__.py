"""An emulated GPU under the real cuda.bindings. Start reading at `install` in this file, then `calls/`, the driver API.

A stand-in for libcuda.so.1 hands Python functions to the bindings, and a second one hides the CUDA runtime, cuBLAS,
cuFFT, cuRAND and NCCL from the libraries. Each busy stream has a thread. A signal's Python handler waits until the
current driver call has returned, as it does with a real driver. Where this disagrees with a GPU, it is wrong.

It keeps the driver's awkward habits:
- Freed addresses, and the handles of graphs and functions, come back.
- A freed buffer of up to 2 MiB can be used in silence. A larger one faults for good, as does an index out of range.
- Where the driver would crash the process, `take_crashes` has a note, which fails a test.
- A launch blocks while its stream has 1,024 others waiting.
- Asking a capturing stream for its device or id breaks the capture, as does another thread's query in global mode.
- Few products point into cuBLAS's workspace. Here that is one with at least 4,096 terms and at most 256 results.

Its update verdicts are written apart from `analysis/prediction.py`, so that testing one against the other means
something. Both are held to verdicts that were recorded on a GPU, and `rebuild` makes a graph from such a recording.
"""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import OptionError
from . import (
    calls,
    capture,
    collector,
    contexts,
    executables,
    graphs,
    handles,
    libraries,
    loader,
    memory,
    modules,
    nvml,
    recordings,
    streams,
)
from .modules import Pointer

__all__ = [
    "Pointer",
    "calls",
    "install",
    "is_installed",
    "kernel",
    "nvml",
    "operator",
    "rebuild",
    "resources",
    "take_crashes",
]

KernelT = TypeVar("KernelT", bound=Callable[..., object])
_installed = False


def install(devices: int | None = None, *, driver_version: int | None = None, noise: bool | None = None) -> None:
    """Put the emulated device under cuda.bindings, and under torch, Triton, CuPy and Warp once they are imported.

    Call this before importing those libraries and before the first driver call. A second call does no harm, but torch
    counts the `devices` only once. `driver_version` has the form that cuDriverGetVersion returns, such as 12040 for
    CUDA 12.4. With `noise`, sums that a GPU takes with atomics differ in their last bits from run to run.
    """
    global _installed
    machine = contexts.machine
    if devices is not None and devices not in range(contexts.MOST_DEVICES + 1):
        raise OptionError(f"devices must be from 0 to {contexts.MOST_DEVICES}, not {devices!r}.")
    if driver_version not in (None, machine.driver_version):
        if _installed:
            raise OptionError("The emulated driver's version cannot change once it is installed. Restart Python.")
        if driver_version not in range(12000, contexts.NEWEST_DRIVER + 1):
            raise OptionError(f"driver_version must be from 12000 to {contexts.NEWEST_DRIVER}, not {driver_version!r}.")
        machine.driver_version = driver_version or 0
    if not _installed:
        loader.load_driver()
        _installed = True
        os.register_at_fork(after_in_child=collector.restore)
        libraries.install_import_hooks()
    if devices is not None:
        machine.device_count = devices
    if noise is not None:
        machine.is_noisy = noise


def is_installed() -> bool:
    return _installed


def kernel(name: str) -> Callable[[KernelT], KernelT]:
    """Register the function that runs in place of the kernel `name`.

    The function receives the kernel's arguments: floats, ints, a `Pointer` for each 64-bit integer, and bytes for each
    struct. A cubin has no types, so all of its arguments are bytes, which `int`, `float` and their own `array` can
    read.
    """

    def register(function: KernelT) -> KernelT:
        modules.implementations[name] = function
        return function

    return register


def operator(name: str) -> Callable[[KernelT], KernelT]:
    """Register the torch function that gives the compiled operator `namespace::name` its values.

    The operator still launches its own kernels. When those run, the function gets the operator's arguments, with each
    tensor as a CPU view of the device's memory, and writes or returns what the operator would.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+::\w+", name):
        raise OptionError(f'Name the operator as in @operator("_C::rms_norm"), with no overload, not as {name!r}.')

    def register(function: KernelT) -> KernelT:
        modules.operators[name] = function
        return function

    return register


def rebuild(recorded: dict[str, Any]) -> int:
    """Build a recording's nodes and edges in the current context, and return the graph's handle.

    A launch does nothing.
    """
    with handles.lock:
        return recordings.rebuild(recorded, contexts.current()).give_to_caller()


def take_crashes() -> list[str]:
    """Return and clear the notes on what would have crashed the real driver. A test should find none."""
    taken = handles.crashes[:]
    handles.crashes.clear()
    return taken


def resources() -> dict[str, int]:
    """Count the objects that have been created and not destroyed, for leak tests."""
    with handles.lock:
        return {
            "graphs": len(handles.owned(graphs.Graph)),
            "executables": len(handles.owned(executables.Executable)),
            "streams": len(handles.owned(streams.Stream)),
            "events": len(handles.owned(streams.Event)),
            "captures": len(capture.active),
            "allocations": len(memory.allocations.spans),
            "device_bytes": memory.bytes_in_use(),
        }
