"""autocast's cache"""

import torch
from torch import nn
from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)
layer = nn.Linear(1, 1, bias=False).cuda()
with torch.autocast("cuda", cache_enabled=BAD):
    layer(x[None])
    with graph(g):
        y = layer(x[None])  # <- freed-buffer
layer.weight.detach().fill_(3)
g.replay()
right = y.item() == 6
