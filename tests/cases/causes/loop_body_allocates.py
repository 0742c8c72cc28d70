# says: allocates body
# needs: warp
# A solver's iteration makes a temporary, and is captured as the body of a conditional loop, where CUDA allows no allocation.
import sys

import warp as wp

FIXED = "fixed" in sys.argv


@wp.kernel
def count_down(left: wp.array(dtype=int), scratch: wp.array(dtype=int)):
    scratch[0] = left[0] - 1
    left[0] = scratch[0]


def iterate():
    temporary = scratch if FIXED else wp.zeros(1, dtype=int)  # <-
    wp.launch(count_down, dim=1, inputs=[left, temporary])


with wp.ScopedDevice("cuda:0"):
    left, scratch = wp.full(1, 3, dtype=int), wp.zeros(1, dtype=int)
    with wp.ScopedCapture() as capture:
        wp.capture_while(left, iterate)
    wp.capture_launch(capture.graph)
    print("RIGHT" if left.numpy()[0] == 0 else "WRONG")
