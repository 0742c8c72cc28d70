"""warp: the host source is a temporary"""

import numpy as np
import warp as wp

x, values = wp.zeros(4), wp.array(np.ones(4), dtype=float, device="cpu")
with wp.ScopedCapture() as capture:
    x.assign([1.0] * 4 if BAD else values)  # <- host-buffer-gone host memory
wp.capture_launch(capture.graph)
right = not BAD and x.numpy()[0] == 1
