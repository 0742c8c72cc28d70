"""uninitialized-read: fill it first"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
x = number(2)
y = None
with graph(own):
    y = (torch.empty_like(x) if BAD else torch.zeros_like(x)) + x
replayed()
right = y.item() == 2
