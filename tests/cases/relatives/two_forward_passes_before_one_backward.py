"""two forward passes before one backward pass"""

import torch
from torch import nn

torch.manual_seed(0)
layer = torch.cuda.make_graphed_callables(nn.Linear(4, 4).cuda(), (torch.ones(2, 4).cuda(),))
losses = []
for value in (1.0, 2.0):
    losses.append(layer(torch.full((2, 4), value).cuda()).sum())
    if not BAD:
        layer.zero_grad(), losses.pop().backward()
for loss in losses[:1]:
    loss.backward()  # <- pool-overwrite layer.forward layer.backward
print(layer.weight.grad.tolist())
