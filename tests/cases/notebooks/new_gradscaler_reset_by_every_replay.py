"""a new GradScaler is reset by every replay"""

import torch
import torch.nn.functional as F

from cases.notebooks.helpers import adamw, mlp, names, said

x = torch.randn(8, 16).cuda()
labels = torch.randint(0, 4, (8,)).cuda()
model = mlp()
opt = adamw(model, fused=True)
F.cross_entropy(model(x), labels).backward()
opt.step()
scaler = torch.amp.GradScaler()

# %%
# %%cudagraph g --quiet
opt.zero_grad()
scaler.scale(F.cross_entropy(model(x), labels)).backward()
scaler.step(opt)
scaler.update()

# %%
names(said(g), "scaler")
