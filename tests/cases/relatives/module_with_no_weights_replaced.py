"""a module with no weights is replaced"""

import torch
from torch import nn

torch.manual_seed(0)
model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).cuda().eval(), torch.ones(2, 4).cuda()
with torch.no_grad():
    model(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = model(x)  # <- frozen-value `model[1]` ReLU Sigmoid
model[1] = nn.Sigmoid() if BAD else nn.ReLU().eval()
graph.replay()
print(y.tolist())
