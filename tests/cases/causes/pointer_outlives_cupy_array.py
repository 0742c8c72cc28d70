# says: freed
# needs: warp cupy
# lucky
# A Warp array is made from a CuPy array's pointer, and the CuPy array is collected while the graph still reads it.
import sys

import cupy
import warp as wp

FIXED = "fixed" in sys.argv


def as_warp(values):
    source = cupy.asarray(values, dtype="f4")
    view = wp.array(ptr=source.data.ptr, dtype=float, shape=source.shape)  # <-
    view.source = source
    return view


with wp.ScopedDevice("cuda:0"):
    mass, out = as_warp([1, 2, 3, 4]), wp.zeros(4)
    with wp.ScopedCapture() as capture:
        wp.copy(out, mass)  # <-
    if not FIXED:
        del mass.source  # <-
    other = cupy.full(4, 9, "f4")
    cupy.cuda.Device().synchronize()
    wp.capture_launch(capture.graph)  # <-
    print("RIGHT" if out.numpy()[0] == 1 else "WRONG")
