"""Stand-ins for CUDA 13's runtime and math libraries, on x86-64. Start with `calls.py`, then `kernels.py`.

Importing a module registers its entry points.
"""

from . import blas, calls, fft, graph_calls, kernels, rand

__all__ = ["blas", "calls", "fft", "graph_calls", "kernels", "rand"]
