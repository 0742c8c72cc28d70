"""The emulated device's limits, which are an H100's. Libraries choose kernels and launch sizes from them."""

from typing import NamedTuple

MULTIPROCESSORS = 132
# These CUfunction_attribute values are the maximum threads per block and the registers per thread.
FUNCTION_ATTRIBUTES = {0: 1024, 4: 32}


class Limit(NamedTuple):
    """One device limit.

    `attribute` is its CUdevice_attribute, and `offset` is its place in CUDA 13's cudaDeviceProp.
    """

    attribute: int
    offset: int
    value: int


LIMITS = {
    "maxThreadsPerBlock": Limit(1, 320, 1024),
    "maxBlockDimX": Limit(2, 324, 1024),
    "maxBlockDimY": Limit(3, 328, 1024),
    "maxBlockDimZ": Limit(4, 332, 64),
    "maxGridDimX": Limit(5, 336, 2**31 - 1),
    "maxGridDimY": Limit(6, 340, 65535),
    "maxGridDimZ": Limit(7, 344, 65535),
    "sharedMemPerBlock": Limit(8, 296, 49152),
    "warpSize": Limit(10, 308, 32),
    "regsPerBlock": Limit(12, 304, 65536),
    "multiProcessorCount": Limit(16, 384, MULTIPROCESSORS),
    "memoryBusWidth": Limit(37, 592, 5120),
    "l2CacheSize": Limit(38, 596, 50 << 20),
    "maxThreadsPerMultiProcessor": Limit(39, 604, 2048),
    "unifiedAddressing": Limit(41, 588, 1),
    "major": Limit(75, 360, 9),
    "sharedMemPerMultiprocessor": Limit(81, 624, 233472),
    "regsPerMultiprocessor": Limit(82, 632, 65536),
    "sharedMemPerBlockOptin": Limit(97, 672, 232448),
    "maxBlocksPerMultiProcessor": Limit(106, 688, 32),
}
_CLOCK_KHZ, _MEMORY_CLOCK_KHZ, _HAS_VIRTUAL_MEMORY, _HAS_MEMORY_POOLS = 13, 36, 102, 115
_HAS_MANAGED_MEMORY, _SHARES_MANAGED_MEMORY, _HAS_NUMA_POOLS, _HAS_HOST_POOLS = 83, 89, 142, 144
_HAS_COOPERATIVE_LAUNCH = 95
ATTRIBUTES = {
    **{limit.attribute: limit.value for limit in LIMITS.values()},
    _CLOCK_KHZ: 1_980_000,
    _MEMORY_CLOCK_KHZ: 2_619_000,
    _HAS_VIRTUAL_MEMORY: 1,
    _HAS_MEMORY_POOLS: 1,
    _HAS_COOPERATIVE_LAUNCH: 1,
    **dict.fromkeys((_HAS_MANAGED_MEMORY, _SHARES_MANAGED_MEMORY, _HAS_NUMA_POOLS, _HAS_HOST_POOLS), 1),
}
