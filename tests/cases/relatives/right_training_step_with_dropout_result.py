"""right: a training step with dropout, and a result that is only partly written"""

import torch
from torch import nn

from cases.relatives.helpers import warmed

torch.manual_seed(0)
model, x = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1)).cuda(), torch.randn(6, 4).cuda()
optimizer = torch.optim.Adam(model.parameters(), capturable=True)


def step():
    loss = model(x).square().mean()
    loss.backward(), optimizer.step()
    return loss.detach()


warmed(step)
optimizer.zero_grad()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    loss, report = step(), torch.empty(8, device="cuda")
    report[:1] = loss
for _ in range(3):
    x.normal_(), graph.replay()
    print(report[0].item(), torch.rand(1).item())
