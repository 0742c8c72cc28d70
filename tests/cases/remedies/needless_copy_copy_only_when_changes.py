"""needless-copy: Copy it only when it changes"""

import torch
from torch.cuda import CUDAGraph, graph


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
y = None
table, static = torch.ones(1 << 16, device="cuda"), torch.zeros(1 << 16, device="cuda")
with graph(own):
    y = static[:1] * 2 + 1
for step in range(11):
    if BAD or not step:
        static.copy_(table)
    replayed()
right = y.item() == 3
