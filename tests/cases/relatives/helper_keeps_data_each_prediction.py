"""a helper keeps the data of each prediction"""

import torch
from torch import nn

torch.manual_seed(0)
layer = torch.cuda.make_graphed_callables(nn.Linear(4, 4).cuda(), (torch.ones(2, 4).cuda(),))


def train(history):
    for value in (1.0, 2.0, 3.0):
        (out := layer(torch.full((2, 4), value).cuda())).sum().backward()
        history["predictions"].append(out.data if BAD else out.data.cpu())
        layer.zero_grad()


train(history := {"predictions": []})
print(history["predictions"][0].mean().item())  # <- pool-overwrite predictions
