"""rebound-variable: set_to_none=False"""

from torch import nn
from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
x = number(2)
model = None
model = nn.Linear(1, 1, bias=False).cuda()
with graph(own):
    (model.weight * x).sum().backward()
replayed()
model.zero_grad(set_to_none=BAD)
replayed()
right = model.weight.grad.item() == 2
