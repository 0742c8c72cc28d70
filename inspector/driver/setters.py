"""Sets a node's parameters, in its graph or in an executable graph."""

import ctypes

from ..model.nodes import Node
from .api import check, cuda
from .context import Context


def set_parameters(node: Node, context: Context, executable: int | None = None) -> None:
    """Write the parameters in `node` to the driver's kernel, memcpy or memset node.

    Only a 1-D memcpy or memset can change size.
    """
    handle = cuda.CUgraphNode(node["handle"])
    kind = node["kind"].capitalize()
    params = check(getattr(cuda, f"cuGraph{kind}NodeGetParams")(handle))
    is_linear = (node.get("height") or 1) * (node.get("depth") or 1) == 1
    if node["kind"] == "kernel":
        arguments = [ctypes.create_string_buffer(data) for _, data in node["args"] or ()]
        table = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        params.kernelParams = ctypes.addressof(table)
        params.extra = 0
        params.sharedMemBytes = node["shared_bytes"]
        params.gridDimX, params.gridDimY, params.gridDimZ = node["grid"] or (1, 1, 1)
        params.blockDimX, params.blockDimY, params.blockDimZ = node["block"] or (1, 1, 1)
    elif node["kind"] == "memset":
        params.dst, params.value = node["dst"], node["value"]
        params.width = (node["nbytes"] or 0) // params.elementSize if is_linear else params.width
    else:
        _move_copy(params, "src", node["src"])
        _move_copy(params, "dst", node["dst"])
        params.WidthInBytes = node["nbytes"] if is_linear else params.WidthInBytes
    if executable is None:
        check(getattr(cuda, f"cuGraph{kind}NodeSetParams")(handle, params))
    elif node["kind"] == "kernel":
        check(cuda.cuGraphExecKernelNodeSetParams(executable, handle, params))
    else:
        check(getattr(cuda, f"cuGraphExec{kind}NodeSetParams")(executable, handle, params, context.handle))


def _move_copy(params: object, side: str, first_byte: int | None) -> None:
    """Point the "src" or "dst" side of a memcpy at `first_byte`, which is None for a CUDA array."""
    if first_byte is not None:
        kind, x, y, z, height, pitch = (
            int(getattr(params, side + field)) for field in ("MemoryType", "XInBytes", "Y", "Z", "Height", "Pitch")
        )
        is_on_host = kind == cuda.CUmemorytype.CU_MEMORYTYPE_HOST
        setattr(params, side + ("Host" if is_on_host else "Device"), first_byte - (z * height + y) * pitch - x)
