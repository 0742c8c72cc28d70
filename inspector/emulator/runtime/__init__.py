"""A stand-in for CUDA 13's runtime and for cuBLAS, on x86-64. Importing a module registers its entry points."""

from . import blas, calls, kernels

__all__ = ["blas", "calls", "kernels"]
