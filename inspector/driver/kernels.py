"""Reads kernel nodes and the functions that they launch."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..model.kernel_names import kernel_attributes
from ..model.nodes import Argument, Node, new_node
from ..model.snapshot import EMULATED, Snapshot
from .api import check, cuda, entry_point, optional

_EXTRA_POINTER, _EXTRA_SIZE = 1, 2
_NOT_FOUND = 500
# These errors mean an invalid value, an invalid handle, a function that is not found, and a destroyed context.
_GONE = (1, 400, _NOT_FOUND, 709)


class Function(NamedTuple):
    """The description of a CUfunction.

    The driver soon reuses the handles of unloaded code, so a handle alone does not identify a function.
    """

    symbol: str | None
    module: int | None
    layout: tuple[tuple[int, int], ...] | None
    context: int = 0


@contextlib.contextmanager
def _with_some_context(context: int) -> Iterator[None]:
    """Push `context` if the thread has none, because queries about a function may fail without a current context."""
    is_pushed = context and not int(cuda.cuCtxGetCurrent()[1] or 0) and not cuda.cuCtxPushCurrent(context)[0]
    try:
        yield
    finally:
        if is_pushed:
            cuda.cuCtxPopCurrent()


def describe(function: int, context: int) -> Function:
    """Return the function's symbol, module and (offset, size) of each parameter."""
    with _with_some_context(context):
        symbol = optional("cuFuncGetName", function)
        if symbol is None:
            return Function(None, None, None)
        module = optional("cuFuncGetModule", function)
        # The driver tells the number of parameters only by failing past the last.
        parameters = (optional("cuFuncGetParamInfo", function, index) for index in itertools.count())
        layout = tuple(itertools.takewhile(bool, parameters))
    return Function(symbol.decode(errors="replace"), None if module is None else int(module), layout, context)


def _is_still_loaded(handle: int, function: Function) -> bool:
    """Return False if the driver says that the function is gone or was replaced. Any other error counts as True."""
    error, symbol = cuda.cuFuncGetName(handle)
    if error:
        return int(error) not in _GONE
    if symbol.decode(errors="replace") != function.symbol:
        return False
    if function.module is None:
        return True
    error, module = cuda.cuFuncGetModule(handle)
    return int(error) not in _GONE if error else int(module) == function.module


def unloaded_among(functions: dict[int, Function]) -> set[int]:
    """Return the handles whose functions are no longer loaded."""
    context = next(iter(functions.values())).context if functions else 0
    with _with_some_context(context):
        return {
            handle
            for handle, function in functions.items()
            if function.symbol is None or not _is_still_loaded(handle, function)
        }


def uncomputed_kernels(snapshot: Snapshot) -> dict[int, str]:
    """Map each kernel node of a live graph that the emulator cannot run to the reason, which may be empty.

    On a real GPU the result is empty.
    """
    if snapshot.device != EMULATED:
        return {}
    reasons = {}
    reason = ctypes.c_char_p()
    for number, node in enumerate(snapshot.nodes):
        if node["kind"] != "kernel":
            continue
        if entry_point("emulatorNodeComputes", 0, 2)(node.get("handle"), ctypes.addressof(reason)) == _NOT_FOUND:
            reasons[number] = (reason.value or b"").decode()
    return reasons


def read_kernel(node: Any, functions: dict[int, Function]) -> Node:
    """Read a kernel node's parameters. `functions` caches the description of each function by handle."""
    params = check(cuda.cuGraphKernelNodeGetParams(node))
    handle = int(params.func) or int(optional("cuKernelGetFunction", params.kern) or 0)
    if handle not in functions:
        functions[handle] = describe(handle, int(params.ctx))
    function = functions[handle]
    return new_node(
        "kernel",
        **kernel_attributes(function.symbol),
        function=handle,
        grid=(params.gridDimX, params.gridDimY, params.gridDimZ),
        block=(params.blockDimX, params.blockDimY, params.blockDimZ),
        shared_bytes=params.sharedMemBytes,
        attributes=_attributes(node),
        args=None if function.layout is None else _arguments(params, function.layout),
    )


def _arguments(params: Any, layout: tuple[tuple[int, int], ...]) -> tuple[Argument, ...] | None:
    """Copy the kernel's arguments from `kernelParams` or from the `extra` buffer. Return None if neither has them."""
    if not layout:
        return ()
    if table := int(params.kernelParams):
        slots = zip((ctypes.c_uint64 * len(layout)).from_address(table), layout, strict=True)
        return tuple(Argument(offset, ctypes.string_at(slot, size)) for slot, (offset, size) in slots)
    if not int(params.extra):
        return None
    words = ctypes.cast(int(params.extra), ctypes.POINTER(ctypes.c_uint64))
    # `extra` is a list of key and value pairs that ends with a zero key.
    extra = {words[at]: words[at + 1] for at in itertools.takewhile(words.__getitem__, itertools.count(0, 2))}
    if _EXTRA_POINTER not in extra or _EXTRA_SIZE not in extra:
        return None
    packed = ctypes.string_at(extra[_EXTRA_POINTER], ctypes.c_size_t.from_address(extra[_EXTRA_SIZE]).value)
    return tuple(Argument(offset, packed[offset : offset + size]) for offset, size in layout)


def _attributes(node: Any) -> dict[str, Any]:
    keys = cuda.CUkernelNodeAttrID
    cooperative, priority, cluster, updatable = (
        optional("cuGraphKernelNodeGetAttribute", node, key)
        for key in (
            keys.CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
            keys.CU_LAUNCH_ATTRIBUTE_PRIORITY,
            keys.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            keys.CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
        )
    )
    return {
        "cooperative": cooperative and bool(cooperative.cooperative),
        "priority": priority and priority.priority,
        "cluster": cluster and (cluster.clusterDim.x, cluster.clusterDim.y, cluster.clusterDim.z),
        **({"device_updatable": True} if updatable and updatable.deviceUpdatableKernelNode.deviceUpdatable else {}),
    }
