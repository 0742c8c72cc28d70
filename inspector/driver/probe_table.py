"""Probes: kernel nodes that reduce arrays to statistics inside a graph, and write them to pinned memory."""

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

# These definitions mirror the structs and the enum of probe_kernels.cu.
_STATS = np.dtype(
    [("low", "u8"), ("high", "u8"), ("sum", "f8")]
    + [(name, "u4") for name in ("nans", "positive_infs", "negative_infs", "replay", "first_nan", "first_positive_inf")]
)
MOST_DIMENSIONS = 6
_ARRAY = struct.Struct(f"<Qq{2 * MOST_DIMENSIONS}q4iQ")
_FLOAT, _BFLOAT, _SIGNED, _UNSIGNED = range(4)
# The kind and item size of each supported dtype.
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
    """An array to probe, and the point in the graph at which to probe it.

    The probe runs after the nodes in `after` and before their successors, or after all nodes if `after` is None.
    `address` is the array's lowest address. If `keep` is not 0, each replay also copies the array into one of `keep`
    slots that start at the address `kept`.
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
        # The number of the last finished replay. The host may set it while no replay is running.
        self.done = ctypes.c_uint32.from_address(self._pinned)
        self._rows = pinned[_HEADER_BYTES:].view(_STATS).reshape(row_count, count)

    def row(self, replay: int) -> np.ndarray:
        """Return a view of one replay's statistics. A later replay overwrites it."""
        return self._rows[(replay - 1) % self.row_count]

    def rows(self, first: int, last: int) -> np.ndarray:
        """Return a copy of the statistics of replays `first` to `last`, without the rows that were overwritten."""
        replays = np.arange(max(first, last - self.row_count + 1), last + 1)
        rows = self._rows[(replays - 1) % self.row_count]
        return rows[(rows["replay"] == replays[:, None]).all(axis=1)]

    def add_to(self, graph: int, sites: Sequence[Site]) -> int:
        """Add the probe nodes to the graph, and return the last one, which publishes the statistics.

        Any node that reuses a site's memory must run after one of the site's successors.
        """
        position = {node: index for index, node in enumerate(graphs.nodes(graph))}
        successors: dict[int, list[int]] = {node: [] for node in position}
        roots = set(position)
        for source, target, _ in graphs.edges(graph):
            successors[source].append(target)
            roots.discard(target)
        leaves = [node for node, later in successors.items() if not later]
        table = [struct.pack("<Q", self._running), struct.pack("<i", self._count), struct.pack("<Q", self._pinned)]
        begin = self._add(graph, "begin", [], table, self._count)
        probes = []
        for index, site in enumerate(sites):
            after = leaves if site.after is None else site.after
            arguments = [struct.pack("<Q", self._running + index * _STATS.itemsize), _packed(site)]
            threads = -(-math.prod(site.shape) // _ELEMENTS_PER_THREAD)
            probes.append(self._add(graph, "probe", [begin, *after], arguments, threads, _MOST_BLOCKS))
            # One node of `after` may depend on a successor of another. Making that successor wait would form a cycle.
            newest = max(position[node] for node in after) if len(after) > 1 else -1
            later = {node for source in after for node in successors[source] if position[node] > newest}
            waiting = later if after else roots
            for node in waiting:
                graphs.add_edge(graph, probes[-1], node)
        rows = [struct.pack("<Q", self._pinned + _HEADER_BYTES), struct.pack("<I", self.row_count)]
        return self._add(graph, "publish", probes, [*table, *rows], self._count)

    def _add(
        self, graph: int, name: str, after: list[int], arguments: list[bytes], threads: int, blocks: int = 1
    ) -> int:
        """Add a node that launches the named probe kernel. Its block is either one thread or whole warps."""
        block = min(-(-threads // _WARP) * _WARP, _MOST_THREADS)
        params = cuda.CUDA_KERNEL_NODE_PARAMS()
        params.func = self._kernels[name]
        params.blockDimX = block if threads > _WARP // 8 else 1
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
    """Return the site as the bytes of the `Array` struct of probe_kernels.cu."""
    kind, itemsize = TYPES[site.dtype]
    count = math.prod(site.shape)
    shape, strides = (site.shape[::-1], site.strides[::-1]) if site.strides else ((count,), (itemsize,))
    first = site.address - sum((size - 1) * step for size, step in zip(shape, strides, strict=True) if step < 0)
    unused = (0,) * (MOST_DIMENSIONS - len(shape))
    layout = (*shape, *unused, *strides, *unused)
    return _ARRAY.pack(first, count, *layout, kind, itemsize, len(shape), site.keep, site.kept)


def extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decode the lowest and the highest finite values of each row. Both are NaN where no value was finite."""
    top = np.uint64(1 << 63)
    low, high = (np.where(keys & top, keys ^ top, ~keys).view("f8") for keys in (rows["low"], rows["high"]))
    return -low, high
