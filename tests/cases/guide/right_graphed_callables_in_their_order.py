"""right: graphed callables in their order"""

import torch
from torch import nn
from torch.cuda import make_graphed_callables

first, second = nn.Linear(8, 8).cuda(), nn.Sequential(nn.Linear(8, 8), nn.Tanh()).cuda()
optimizer, given, losses = torch.optim.SGD([*first.parameters(), *second.parameters()], 0.1), torch.randn(4, 8).cuda(), []
first, second = make_graphed_callables((first, second), ((given,), (torch.randn(4, 8).cuda().requires_grad_(),)))
for i in range(4):
    given = torch.ones(4, 8).cuda()
    optimizer.zero_grad()
    loss = second(first(given)).square().mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
right = losses[-1] < losses[0]
