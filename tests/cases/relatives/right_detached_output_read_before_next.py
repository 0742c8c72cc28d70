"""right: a detached output is read before the next call, and its name lives through that"""

import torch
from torch import nn

torch.manual_seed(0)
layer = torch.cuda.make_graphed_callables(nn.Linear(4, 4).cuda(), (torch.ones(2, 4).cuda(),))
for value in range(7):
    latest = layer(torch.full((2, 4), float(value)).cuda()).detach()
    print(latest.sum().item())
print(latest.mean().item())
