"""a dead host input"""

import torch
from torch.cuda import CUDAGraph, graph

g = CUDAGraph()


def make():
    table = torch.full((1 << 12,), 4.0).pin_memory()
    y = torch.empty(1 << 12, device="cuda")
    with graph(g):
        y.copy_(table, non_blocking=True)  # <- host-buffer-gone
    return y, None if BAD else table


y, kept = make()
torch.cuda.synchronize()
successors = [torch.empty(1 << 12, pin_memory=True).fill_(7) for _ in range(16)]
g.replay()
right = y[0].item() == 4
