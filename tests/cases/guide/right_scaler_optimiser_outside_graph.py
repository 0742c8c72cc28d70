"""right: a scaler and an optimiser outside the graph"""

import torch
from torch import nn
from torch.cuda import CUDAGraph, Stream, graph, stream

g = CUDAGraph()
model = nn.Linear(8, 2).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
scaler = torch.amp.GradScaler(init_scale=4.0)
given, side, losses = torch.randn(4, 8).cuda(), Stream(), []


def forward_and_back():
    optimizer.zero_grad()
    with torch.autocast("cuda"):
        loss = model(given).square().mean()
    scaler.scale(loss).backward()
    return loss.detach()


side.wait_stream(torch.cuda.current_stream())
with stream(side):
    forward_and_back()
    scaler.step(optimizer)
    scaler.update()
torch.cuda.current_stream().wait_stream(side)
with graph(g):
    loss = forward_and_back()
for i in range(4):
    g.replay()
    scaler.step(optimizer)
    scaler.update()
    losses.append(loss.item())
    optimizer.param_groups[0]["lr"] *= 0.9
right = losses[-1] < losses[0]
