# says: least
# needs: cupy
# Two captures each assign a reduction's result to one name, so the first graph writes where nobody looks (cupy#8318).
import sys

import cupy

FIXED = "fixed" in sys.argv

minimum = cupy.ReductionKernel("T x", "T y", "x", "min(a, b)", "y = a", "1e30", "minimum")
with cupy.cuda.Stream(non_blocking=True) as stream:
    first, second, least = cupy.full(8, 1, "f4"), cupy.full(8, 2, "f4"), cupy.zeros((), "f4")
    stream.begin_capture()
    least = minimum(first, out=least) if FIXED else minimum(first)  # <-
    of_first = stream.end_capture()
    stream.begin_capture()
    least = minimum(second, out=least) if FIXED else minimum(second)  # <-
    of_second = stream.end_capture()
    of_second.launch()
    of_first.launch()  # <-
    print("RIGHT" if least == 1 else "WRONG")
