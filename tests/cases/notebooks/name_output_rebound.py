"""the name of an output is rebound"""

import torch
from torch import nn

from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()


class Net(nn.Module):
    def forward(self, t):
        self.hidden = t * 2
        return self.hidden + 1


model = Net()

# %%
# %%cudagraph g --quiet --replay
y = model(x)

# %%
model.hidden = torch.zeros(8, 16).cuda()
names(said(g), "model.hidden")
