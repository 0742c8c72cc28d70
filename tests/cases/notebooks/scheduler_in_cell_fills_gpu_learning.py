"""a scheduler in the cell fills a GPU learning rate with a constant"""

import torch
import torch.nn.functional as F

from cases.notebooks.helpers import adamw, mlp, names, said

x = torch.randn(8, 16).cuda()
labels = torch.randint(0, 4, (8,)).cuda()
model = mlp()
opt = adamw(model, fused=True)
opt.param_groups[0].update(lr=torch.tensor(1e-3).cuda(), initial_lr=1e-3)
schedule = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: (step + 1) / 100)

# %%
# %%cudagraph g --quiet --warmup 2
opt.zero_grad()
F.cross_entropy(model(x), labels).backward()
opt.step()
schedule.step()

# %%
names(said(g), "schedule")
