# says: source
# needs: cupy
# A stage that was captured is later handed its producer's buffer, and its own is dropped (TornadoVM#1006).
import sys

import cupy

FIXED = "fixed" in sys.argv


class Stage:
    def __init__(self, value):
        self.source, self.result = cupy.full(64, value, "f4"), cupy.zeros(64, "f4")

    def capture(self):
        stream.begin_capture()
        cupy.multiply(self.source, 2, out=self.result)  # <-
        self.graph = stream.end_capture()


with cupy.cuda.Stream() as stream:
    producer, consumer = Stage(1), Stage(0)
    if FIXED:
        consumer.source = producer.result
    producer.capture(), consumer.capture()
    producer.graph.launch()
    consumer.source = producer.result  # <-
    consumer.graph.launch()  # <-
    print("RIGHT" if consumer.result[0] == 4 else "WRONG")
