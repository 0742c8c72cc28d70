"""warp: an array is replaced"""

import warp as wp

from support import warp_kernels as k

# Warp's code generator leaves a reference cycle, which would keep the first launch's arrays alive.
wp.load_module(k)
control, out = wp.zeros(4), wp.zeros(4)
with wp.ScopedCapture() as capture:
    wp.launch(k.add, 4, [control, out, 1.0])  # <- freed-buffer `control`
if BAD:
    control = wp.full(4, 5.0)
else:
    control.fill_(5.0)
wp.capture_launch(capture.graph)
right = out.numpy()[0] == 6
