"""a GradScaler's step waits for the GPU unless the optimiser is fused"""

import torch
import torch.nn.functional as F

from cases.notebooks.helpers import adamw, mlp, names, said

x = torch.randn(8, 16).cuda()
labels = torch.randint(0, 4, (8,)).cuda()
model = mlp()
opt = adamw(model)
scaler = torch.amp.GradScaler()

# %%
# %%cudagraph g --quiet --warmup 2
opt.zero_grad()
scaler.scale(F.cross_entropy(model(x), labels)).backward()
scaler.step(opt)
scaler.update()

# %%
names(said(error), "line 4", "fused")
