"""tensordict's module, with a coefficient, a tensor and a learning rate"""

import types

import torch
from tensordict.nn import CudaGraphModule
from torch import nn

torch.manual_seed(0)
model, target = nn.Linear(4, 1).cuda(), torch.zeros(8, 1).cuda()
args = types.SimpleNamespace(coefficient=0.5 if BAD else torch.tensor(0.5).cuda())
optimizer = torch.optim.Adam(model.parameters(), torch.tensor(0.01).cuda(), capturable=True)


def update(x):
    optimizer.zero_grad()
    loss = (model(x) - target).square().mean()  # <- rebound-variable target
    (loss * args.coefficient).backward()  # <- frozen-value args.coefficient
    optimizer.step()  # <- rebound-variable lr
    return loss.detach()


update, kept = CudaGraphModule(update, warmup=2), [target, optimizer.param_groups[0]["lr"]]
for step in range(6):
    if step == 4:
        args.coefficient *= 2
        target = target + 1 if BAD else target.add_(1)
        optimizer.param_groups[0]["lr"] = 0.001 if BAD else kept[1].fill_(0.001)
    print(update(torch.randn(8, 4).cuda()).item())
