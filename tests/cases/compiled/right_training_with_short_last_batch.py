"""right: training with a short last batch"""

import torch
import torch._inductor.config
from torch import nn

from cases.compiled.helpers import graphed

model = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).cuda()
fast, optimizer = graphed(model), torch.optim.SGD(model.parameters(), 0.1)
for batch in [*torch.ones(15, 4, device="cuda").split(4)] * 3:
    loss = fast(batch).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
