"""a pinned source is refilled too soon"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import hold_up

g = CUDAGraph()
source, seen = torch.zeros(1).pin_memory(), []
with graph(g):
    y = source.to("cuda", non_blocking=True) * 2
for value in range(3):
    if not BAD:
        torch.cuda.synchronize()
    source.fill_(value)  # <- unordered-replay
    hold_up()
    g.replay()
    seen.append(y.clone())
right = torch.cat(seen).tolist() == [0, 2, 4]
