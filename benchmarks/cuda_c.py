"""CUDA C on the emulated device beside NumPy, over a million elements. It needs CuPy."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import medians, report

import cudagraph_inspector as cgi

SIDE = 1024
SOURCE = """
extern "C" __global__ void stencil(float* y, const float* x, int n) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    int i = row * n + column;
    if (row > 0 && row < n - 1 && column > 0 && column < n - 1)
        y[i] = 0.2f * (x[i] + x[i - 1] + x[i + 1] + x[i - n] + x[i + n]);
}

extern "C" __global__ void total(float* sum, const float* x, int n) {
    __shared__ float part[256];
    float own = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) own += x[i];
    part[threadIdx.x] = own;
    for (int step = 128; step; step /= 2) {
        __syncthreads();
        if (threadIdx.x < step) part[threadIdx.x] += part[threadIdx.x + step];
    }
    if (threadIdx.x == 0) atomicAdd(sum, part[0]);
}

extern "C" __global__ void total_of_vectors(float* sum, const float4* x, int n) {
    float own = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n / 4; i += gridDim.x * blockDim.x)
        own += (x[i].x + x[i].y) + (x[i].z + x[i].w);
    for (int step = 16; step; step /= 2) own += __shfl_down_sync(~0u, own, step);
    if (threadIdx.x % 32 == 0) atomicAdd(sum, own);
}"""
# Each with its kernel and its number of blocks.
SUMS = {
    "float4 loads in a grid-stride loop, and shuffles": ("total_of_vectors", 32),
    "a grid-stride loop, and a tree in shared memory": ("total", 32),
    "a thread for each element, and that tree": ("total", SIDE * SIDE // 256),
}


def measure() -> None:
    cgi.emulator.install()
    import cupy as cp

    host = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    expected, x, y, total = np.zeros_like(host), cp.asarray(host), cp.zeros_like(host), cp.zeros(1, np.float32)
    module, device = cp.RawModule(code=SOURCE), cp.cuda.Device()

    def stencil_in_numpy() -> None:
        expected[1:-1, 1:-1] = 0.2 * (
            host[1:-1, 1:-1] + host[1:-1, :-2] + host[1:-1, 2:] + host[:-2, 1:-1] + host[2:, 1:-1]
        )

    def stencil() -> None:
        module.get_function("stencil")((SIDE // 32, SIDE // 8), (32, 8), (y, x, np.int32(SIDE)))
        device.synchronize()

    def reduce(name: str, blocks: int) -> None:
        module.get_function(name)((blocks,), (256,), (total, x, np.int32(host.size)))
        device.synchronize()

    stencil_in_numpy(), stencil()
    np.testing.assert_allclose(y.get(), expected, rtol=1e-6)
    for launch in SUMS.values():
        total.fill(0), reduce(*launch)
        np.testing.assert_allclose(total.item(), host.sum(), rtol=1e-5)
    if "--first" in sys.argv:
        return
    ours, theirs = medians(stencil, stencil_in_numpy, rounds=31, clock=time.process_time)
    report("A five-point stencil / NumPy", ours / theirs, at_most=5)
    for form, launch in SUMS.items():
        ours, theirs = medians(functools.partial(reduce, *launch), host.sum, rounds=31, clock=time.process_time)
        report(f"A sum with {form} / NumPy", ours / theirs, at_most=5)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure()
        sys.exit()
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "XDG_CACHE_HOME": cache, "CUPY_CACHE_DIR": cache}
        subprocess.run([sys.executable, __file__, "--first"], env=environment, check=True)
        built = {path: path.stat().st_mtime_ns for path in Path(cache).rglob("*")}
        subprocess.run([sys.executable, __file__, "--second"], env=environment, check=True)
        rebuilt = [path for path in Path(cache).rglob("*") if built.get(path) != path.stat().st_mtime_ns]
        print(f"Files that the second run built: {len(rebuilt)} (none: {'MISSED' if rebuilt else 'met'})")
