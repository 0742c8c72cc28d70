"""a shape"""

import torch
from torch.cuda import CUDAGraph, graph

g = CUDAGraph()
rows, mask, used = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda"), 4
with graph(g):
    total = rows[:used].sum() if BAD else (rows * mask).sum()  # <- frozen-value
if BAD:
    used = 6
mask[:6] = 1
g.replay()
right = total.item() == 6
