"""frozen-value: fused=True if it is SGD"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number

own = CUDAGraph()
weight = number(1, requires_grad=True)
settings = {"lr": 0.1} if BAD else {"lr": torch.tensor(0.1, device="cuda"), "fused": True}
optimizer = torch.optim.SGD([weight], **settings)
weight.grad, scheduler = number(1), torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
optimizer.step()
with graph(own):
    optimizer.step()
scheduler.step()
own.replay()
right = abs(weight.item() - 0.85) < 1e-4
