# says: chunk
# A generator yields a slice of the graph's output, and the caller joins the chunks at the end.
import sys

import torch

FIXED = "fixed" in sys.argv


class Codec:
    def __init__(self):
        self.codes, self.graph = torch.zeros(1, 4, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.chunk = self.codes * 2  # <-

    def stream(self, frames):
        for frame in range(frames):
            self.codes.fill_(frame)
            self.graph.replay()  # <-
            yield self.chunk[0].clone() if FIXED else self.chunk[0]  # <-


audio = torch.cat(list(Codec().stream(3)))  # <-
print("RIGHT" if audio[::4].tolist() == [0, 2, 4] else "WRONG")
