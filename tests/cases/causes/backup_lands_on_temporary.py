# says: backup
# needs: cupy
# A rollback copy is allocated after the capture, and the pool gives it one of the graph's freed temporaries.
import sys

import cupy

FIXED = "fixed" in sys.argv


class Decoder:
    def __init__(self):
        self.state, self.stream, self.pool = cupy.ones(64, "f4"), cupy.cuda.Stream(), cupy.cuda.MemoryPool()

    def capture(self):
        with cupy.cuda.using_allocator(self.pool.malloc if FIXED else cupy.get_default_memory_pool().malloc):
            self.stream.begin_capture()
            self.state += self.state * 0.5  # <-
            self.graph = self.stream.end_capture()

    def speculate(self):
        backup = self.state.copy()  # <-
        self.graph.launch()  # <-
        self.state[...] = backup


decoder = Decoder()
with decoder.stream:
    decoder.capture()
    decoder.speculate()
    print("RIGHT" if decoder.state[0] == 1 else "WRONG")
