"""not-replayed: Warm up by running it once"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
weight = number(1, requires_grad=True)
optimizer, weight.grad = torch.optim.Adam([weight], capturable=True), number(1)
if not BAD:
    optimizer.step()
with graph(own):
    optimizer.step()
replayed(3)
right = optimizer.state[weight]["step"].item() == 4
