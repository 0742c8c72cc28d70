"""Kernel nodes that reduce arrays to statistics inside a graph, and the pinned memory where each replay leaves them."""

import ctypes
import functools
import math
import struct
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from . import graphs, memory
from .api import check, cuda
from .context import Context

# The structs and the enum of probe_kernels.cu.
_STATS = np.dtype(
    [("low", "u8"), ("high", "u8"), ("sum", "f8")]
    + [(name, "u4") for name in ("nans", "positive_infs", "negative_infs", "replay", "first_nan", "first_positive_inf")]
)
MOST_DIMENSIONS = 6
_ARRAY = struct.Struct(f"<Qq{2 * MOST_DIMENSIONS}q4iQ")
_FLOAT, _BFLOAT, _SIGNED, _UNSIGNED = range(4)
# By dtype, its kind and its size.
TYPES = {
    "bool": (_UNSIGNED, 1),
    "bfloat16": (_BFLOAT, 2),
    **{f"float{8 * size}": (_FLOAT, size) for size in (2, 4, 8)},
    **{f"int{8 * size}": (_SIGNED, size) for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": (_UNSIGNED, size) for size in (1, 2, 4, 8)},
}
_DEVICE_MAPPED = 2
_HEADER_BYTES = 64
_WARP, _MOST_THREADS, _MOST_BLOCKS, _ELEMENTS_PER_THREAD = 32, 256, 512, 16


class Site(NamedTuple):
    """An array to reduce after the nodes of `after`, and before their successors. With None, it is after all nodes.

    `address` is its lowest. With a `keep`, each replay also copies it into one of that many slots at `kept`.
    """

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    after: Sequence[int] | None
    keep: int = 0
    kept: int = 0


@functools.cache
def _kernels(context: Context) -> dict[str, Any]:
    ptx = resources.files(__package__).joinpath("probe_kernels.ptx").read_bytes() + b"\0"
    module = check(cuda.cuModuleLoadData(ptx))
    names = ("begin", "probe", "publish")
    return {name: check(cuda.cuModuleGetFunction(module, f"cudagraph_inspector_{name}".encode())) for name in names}


class ProbeTable:
    """The statistics of `count` arrays in each of the last `row_count` replays. Its context must be current."""

    def __init__(self, context: Context, count: int, row_count: int) -> None:
        self._kernels, self._count, self.row_count = _kernels(context), count, row_count
        nbytes = _HEADER_BYTES + row_count * count * _STATS.itemsize
        self._pinned = int(check(cuda.cuMemHostAlloc(nbytes, _DEVICE_MAPPED)))
        self._running = memory.allocate(count * _STATS.itemsize)
        self.free = functools.partial(_free, self._pinned, self._running)
        ctypes.memset(self._pinned, 0, nbytes)
        pinned = np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(self._pinned))
        # The number of the last replay that has finished. It may be set while none is running.
        self.done = ctypes.c_uint32.from_address(self._pinned)
        self._rows = pinned[_HEADER_BYTES:].view(_STATS).reshape(row_count, count)

    def row(self, replay: int) -> np.ndarray:
        """A view, which a later replay overwrites."""
        return self._rows[(replay - 1) % self.row_count]

    def rows(self, first: int, last: int) -> np.ndarray:
        """A copy for those replays, less the ones that later replays have overwritten."""
        replays = np.arange(max(first, last - self.row_count + 1), last + 1)
        rows = self._rows[(replays - 1) % self.row_count]
        return rows[(rows["replay"] == replays[:, None]).all(axis=1)]

    def add_to(self, graph: int, sites: Sequence[Site]) -> int:
        """Returns the last of the new nodes. Whatever reuses a site's memory must follow one of its successors."""
        position = {node: index for index, node in enumerate(graphs.nodes(graph))}
        successors: dict[int, list[int]] = {node: [] for node in position}
        roots = set(position)
        for source, target, _ in graphs.edges(graph):
            successors[source].append(target)
            roots.discard(target)
        leaves = [node for node, later in successors.items() if not later]
        table = [struct.pack("<Q", self._running), struct.pack("<i", self._count), struct.pack("<Q", self._pinned)]
        begin, probes = self._add(graph, "begin", [], table, self._count), []
        for index, site in enumerate(sites):
            after = leaves if site.after is None else site.after
            arguments = [struct.pack("<Q", self._running + index * _STATS.itemsize), _packed(site)]
            threads = -(-math.prod(site.shape) // _ELEMENTS_PER_THREAD)
            probes.append(self._add(graph, "probe", [begin, *after], arguments, threads, _MOST_BLOCKS))
            # Of several nodes, one may follow a successor of another, and that successor must not wait.
            newest = max(map(position.__getitem__, after)) if after[1:] else -1
            later = {node for source in after for node in successors[source] if position[node] > newest}
            for node in later if after else roots:
                graphs.add_edge(graph, probes[-1], node)
        rows = [struct.pack("<Q", self._pinned + _HEADER_BYTES), struct.pack("<I", self.row_count)]
        return self._add(graph, "publish", probes, [*table, *rows], self._count)

    def _add(
        self, graph: int, name: str, after: list[int], arguments: list[bytes], threads: int, blocks: int = 1
    ) -> int:
        """A block is one thread, or whole warps."""
        params, block = cuda.CUDA_KERNEL_NODE_PARAMS(), min(-(-threads // _WARP) * _WARP, _MOST_THREADS)
        params.func, params.blockDimX = self._kernels[name], block if threads > _WARP // 8 else 1
        params.gridDimX = min(-(-threads // block), blocks)
        params.gridDimY = params.gridDimZ = params.blockDimY = params.blockDimZ = 1
        buffers = [ctypes.create_string_buffer(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        params.kernelParams = ctypes.addressof(pointers)
        dependencies = [cuda.CUgraphNode(node) for node in after]
        return int(check(cuda.cuGraphAddKernelNode(graph, dependencies or None, len(after), params)))


def _free(pinned: int, device: int) -> None:
    memory.free(device)
    cuda.cuMemFreeHost(pinned)


def _packed(site: Site) -> bytes:
    (kind, itemsize), count = TYPES[site.dtype], math.prod(site.shape)
    shape, strides = (site.shape[::-1], site.strides[::-1]) if site.strides else ((count,), (itemsize,))
    first = site.address - sum((size - 1) * step for size, step in zip(shape, strides, strict=True) if step < 0)
    unused = (0,) * (MOST_DIMENSIONS - len(shape))
    layout = (*shape, *unused, *strides, *unused)
    return _ARRAY.pack(first, count, *layout, kind, itemsize, len(shape), site.keep, site.kept)


def extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest finite values, or NaN where there was none."""
    top = np.uint64(1 << 63)
    low, high = (np.where(keys & top, keys ^ top, ~keys).view("f8") for keys in (rows["low"], rows["high"]))
    return -low, high
