"""The fault that the README opens with: `x` gets a new tensor, and the graph goes on reading the old one."""

import torch

model, x = torch.nn.Linear(4, 2).cuda(), torch.zeros(8, 4).cuda()
model(x)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    y = model(x)
x = torch.ones(8, 4).cuda()
graph.replay()
