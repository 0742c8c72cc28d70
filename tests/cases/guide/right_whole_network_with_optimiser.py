"""right: a whole network with its optimiser"""

import torch
from torch import nn
from torch.cuda import CUDAGraph, Stream, graph, stream

g = CUDAGraph()
model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.2), nn.Linear(16, 2)).cuda()
optimizer = torch.optim.Adam(model.parameters(), torch.tensor(0.05).cuda(), capturable=True)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5)
given, target, side, losses = torch.randn(4, 8).cuda(), torch.ones(4, 2).cuda(), Stream(), []
side.wait_stream(torch.cuda.current_stream())
with stream(side):
    for i in range(3):
        optimizer.zero_grad()
        loss = (model(given) - target).square().mean()
        loss.backward()
        optimizer.step()
torch.cuda.current_stream().wait_stream(side)
del loss
optimizer.zero_grad()
with graph(g):
    loss = (model(given) - target).square().mean()
    loss.backward()
    optimizer.step()
for i in range(6):
    given.copy_(torch.randn(4, 8))
    g.replay()
    schedule.step()
    losses.append(loss.item())
right = len(set(losses)) == 6
