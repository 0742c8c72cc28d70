"""a detached output of a graphed call is kept"""

import torch
from torch import nn

torch.manual_seed(0)
layer = torch.cuda.make_graphed_callables(nn.Linear(4, 4).cuda(), (torch.ones(2, 4).cuda(),))
first = layer(torch.ones(2, 4).cuda()).detach()
first = first if BAD else first.clone()
layer(torch.zeros(2, 4).cuda())
print(first.sum().item())  # <- pool-overwrite first
