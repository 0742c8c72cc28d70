"""an optimiser gains a parameter group, and an idle one does too"""

import torch

from cases.notebooks.helpers import adamw, mlp, names, said

x = torch.randn(8, 16).cuda()
model = mlp()
opt, idle = adamw(model[0]), adamw(model[0])

# %%
# %%cudagraph g --quiet --warmup 2 --replay
idle.zero_grad()
model(x).sum().backward()
opt.step()

# %%
idle.add_param_group({"params": model[2].parameters()})
assert not said(g), said(g)
opt.add_param_group({"params": model[2].parameters()})
names(said(g), "frozen-value", "`opt` has 2 parameter groups")
