"""a parameter that had no gradient gains one"""

import torch

from cases.notebooks.helpers import mlp, names, said

x = torch.randn(8, 16).cuda()
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.1)
model[0](x).sum().backward()

# %%
# %%cudagraph g --quiet --replay
opt.step()

# %%
assert not said(g), said(g)
model(x).sum().backward()
names(said(g), ".grad", "was None")
