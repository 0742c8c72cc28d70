"""warp: a number is frozen"""

import warp as wp
from warp import capture_begin, capture_end, capture_launch

from support import warp_kernels as k

dt, x = 1.0, wp.zeros(4)
capture_begin()
wp.launch(k.add, 4, [x, x, dt])  # <- frozen-value `dt`
graph = capture_end()
dt = 0.5 if BAD else dt
capture_launch(graph)
right = x.numpy()[0] == dt
