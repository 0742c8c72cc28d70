"""rebound-variable: under torch.no_grad()"""

import torch
from torch import nn
from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
x = number(2)
y = None
model = None
model = nn.Linear(1, 1, bias=False).cuda()
with torch.no_grad():
    with graph(own):
        y = x * model.weight
    if BAD:
        old, model.weight = model.weight, nn.Parameter(number(5)[None])
    else:
        typed(number(5))
replayed()
right = y.item() == 10
