"""a hook is added"""

import torch

from cases.notebooks.helpers import mlp, names, said

x = torch.randn(8, 16).cuda()
model = mlp()

# %%
# %%cudagraph g --quiet --replay
y = model(x)

# %%
model[0].register_forward_hook(lambda module, args, out: out * 2)
names(said(g), "hook", "model[0]")
