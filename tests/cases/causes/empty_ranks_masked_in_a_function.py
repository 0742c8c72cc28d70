# says: mask
# An autograd function drops empty ranks' counts with a boolean mask, as SyncBatchNorm once did (pytorch#78549).
import sys

import torch

FIXED = "fixed" in sys.argv


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(context, x, counts):
        if not (FIXED and torch.cuda.is_current_stream_capturing()):
            counts = counts[counts >= 1]  # <-
        return x / counts.sum()


x, counts, graph = torch.ones(4, device="cuda"), torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
Normalize.apply(x, counts)
with torch.cuda.graph(graph):
    y = Normalize.apply(x, counts)
graph.replay()
print("RIGHT" if y[0] == 0.5 else "WRONG")
