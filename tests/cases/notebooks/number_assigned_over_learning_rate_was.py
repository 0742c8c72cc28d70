"""a number is assigned over a learning rate that was a tensor"""

import torch

from cases.notebooks.helpers import mlp, names, said

x = torch.randn(8, 16).cuda()
model = mlp()
opt = torch.optim.AdamW(model.parameters(), torch.tensor(1e-3).cuda(), capturable=True)

# %%
# %%cudagraph g --quiet --warmup 2 --replay
opt.zero_grad()
model(x).sum().backward()
opt.step()

# %%
opt.param_groups[0]["lr"].fill_(1e-4)
assert not said(g), said(g)
opt.param_groups[0]["lr"] = 1e-5
names(said(g), "rebound-variable", '["lr"]` has been a Python number', "fill_")
