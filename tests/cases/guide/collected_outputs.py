"""collected outputs"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)
with graph(g):
    y = x * x  # <- aliased-output
results = []
for value in range(4):
    x.fill_(value)
    g.replay()
    results.append(y if BAD else y.clone())
right = torch.cat(results).tolist() == [0, 1, 4, 9]
