"""a gradient that the cell would clear is no fault"""

import torch

from cases.notebooks.helpers import mlp, said

x = torch.randn(8, 16).cuda()
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.1)

# %%
# %%cudagraph g --quiet --warmup 1 --replay
opt.zero_grad()
model[0](x).sum().backward()
opt.step()

# %%
model(x).sum().backward()
assert not said(g), said(g)
