# says: host
# needs: cupy
# A captured upload's pinned block goes back to its pool, and a prefill between replays takes it (onnxruntime#32121).
import sys

import cupy
import cupyx
from cupy.cuda import runtime

FIXED = "fixed" in sys.argv
kept = []


def upload(target, numbers, stream):
    staging = cupyx.empty_pinned(4, "i8")
    staging[:] = numbers
    runtime.memcpyAsync(target.data.ptr, staging.ctypes.data, staging.nbytes, runtime.memcpyHostToDevice, stream.ptr)  # <-
    if FIXED:
        kept.append(staging)


stream, offsets, other = cupy.cuda.Stream(non_blocking=True), cupy.zeros(4, "i8"), cupy.zeros(4, "i8")
cupy.cuda.Device().synchronize()
with stream:
    upload(offsets, [0, 1, 2, 3], stream)
    stream.synchronize()
    stream.begin_capture()
    upload(offsets, [0, 1, 2, 3], stream)
    decode = stream.end_capture()
    upload(other, [9, 9, 9, 9], stream)
    stream.synchronize()
    decode.launch()  # <-
    print("RIGHT" if offsets.tolist() == [0, 1, 2, 3] else "WRONG")
