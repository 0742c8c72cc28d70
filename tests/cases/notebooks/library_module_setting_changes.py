"""a library module's setting changes"""

import torch

from cases.notebooks.helpers import mlp, names, said

x = torch.randn(8, 16).cuda()
model = mlp()

# %%
# %%cudagraph g --quiet --replay
y = model(x)

# %%
model[1].p = 0.5
names(said(g), "model[1].p")
