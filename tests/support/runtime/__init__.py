"""A stand-in for the CUDA runtime, so that real torch, Triton and CuPy run on the emulated device (--libraries).

Their allocators, streams, generators, graph objects and kernel arguments are their own. Their kernels compute nothing.
It needs x86-64 Linux, binutils, the zstandard package, and builds of the libraries for CUDA 13.
"""

import importlib.util
import os
import tempfile
from pathlib import Path

import cudagraph_inspector as cgi
from cudagraph_inspector.emulator import loader
from cudagraph_inspector.live import placement

from . import blas, calls, compiled, linking

__all__ = ["blas", "calls", "compiled", "install"]

_folder = tempfile.TemporaryDirectory(prefix="cudagraph-runtime-")


def install():
    """In place of `cgi.emulator.install()`, and before torch or CuPy is imported."""
    library = linking.build(Path(_folder.name))
    loader._compiled = lambda: library
    cgi.emulator.install()
    linking.connect(library)
    calls.initialize()
    # The product leaves the libraries asleep on the emulated device, where they cannot normally start.
    placement.EMULATED = None
    # cuBLASLt, cuDNN and CUB each have a runtime of their own built in.
    os.environ.update(DISABLE_ADDMM_CUDA_LT="1", CUPY_ACCELERATORS="", TRITON_LIBCUDA_PATH=_folder.name)
    # Inductor's worker processes would have no device.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    import torch

    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)
    if importlib.util.find_spec("cupy"):
        linking.redirect("cupy_backends.cuda.api.runtime")
