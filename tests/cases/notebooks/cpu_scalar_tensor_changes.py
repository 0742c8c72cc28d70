"""a CPU scalar tensor changes"""

import torch

from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()
temperature = torch.tensor(0.07)

# %%
# %%cudagraph g --quiet --replay
y = x / temperature

# %%
temperature.fill_(0.5)
names(said(g), "temperature")
