"""a scheduler survives Verify"""

import torch
import torch.nn.functional as F

from cases.notebooks.helpers import adamw, mlp

x = torch.randn(8, 16).cuda()
labels = torch.randint(0, 4, (8,)).cuda()
model = mlp()
opt = adamw(model)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(opt, 100)

# %%
# %%cudagraph g --quiet --warmup 2
opt.zero_grad()
F.cross_entropy(model(x), labels).backward()
opt.step()
schedule.step()

# %%
epoch = schedule.last_epoch
g.verify()
assert schedule.last_epoch == epoch
