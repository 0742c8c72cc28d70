# says: bincount
# A router counts its experts' tokens with bincount, which reads the largest index on the host (pytorch#192343).
import sys

import torch

FIXED = "fixed" in sys.argv


def count(experts):
    if FIXED:
        return experts.new_zeros(4).scatter_add_(0, experts, torch.ones_like(experts))
    return torch.bincount(experts, minlength=4)  # <-


experts, graph = torch.tensor([0, 1, 1, 3], device="cuda"), torch.cuda.CUDAGraph()
count(experts)
with torch.cuda.graph(graph):
    counts = count(experts)
graph.replay()
print("RIGHT" if counts.tolist() == [1, 2, 0, 1] else "WRONG")
