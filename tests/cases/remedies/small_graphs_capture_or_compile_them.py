"""small-graphs: Capture or compile them as one"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number

x = number(2)
graphs, pool = [CUDAGraph() for _ in range(5 if BAD else 1)], torch.cuda.graph_pool_handle()
for layer in graphs:
    with graph(layer, pool=pool):
        for _ in range(5 // len(graphs)):
            x.add_(1)
for _ in range(11):
    for layer in graphs:
        layer.replay()
    right = x.item() == 57
