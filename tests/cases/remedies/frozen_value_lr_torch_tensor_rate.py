"""frozen-value: lr=torch.tensor(rate, device="cuda")"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
weight = number(1, requires_grad=True)
optimizer = torch.optim.Adam([weight], lr=0.1 if BAD else torch.tensor(0.1, device="cuda"), capturable=True)
weight.grad, scheduler = number(1), torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
optimizer.step()
with graph(own):
    optimizer.step()
scheduler.step()
replayed()
right = abs(weight.item() - 0.85) < 1e-4
