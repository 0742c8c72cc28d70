"""warp: a value is read in the capture"""

import contextlib

import warp as wp

from support import warp_kernels as k

x = wp.ones(4)
with contextlib.suppress(RuntimeError), wp.ScopedCapture() as capture:
    wp.launch(k.add, 4, [x, x, 1.0])
    if BAD:
        x.numpy()  # <- capture-invalidated reads a Warp array
right = capture.graph is not None
