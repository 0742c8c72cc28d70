"""an eager zero_grad() drops the graph's gradients"""

import torch

from cases.notebooks.helpers import mlp, names, said

x = torch.randn(8, 16).cuda()
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.1)

# %%
# %%cudagraph g --quiet --warmup 1
opt.zero_grad()
model(x).square().mean().backward()

# %%
g.replay()
opt.step()
opt.zero_grad()
names(said(g), ".grad")
