"""a failed capture leaves a GradScaler usable"""

import torch
import torch.nn.functional as F

import cudagraph_inspector as cgi
from cases.notebooks.helpers import adamw, mlp

x = torch.randn(8, 16).cuda()
labels = torch.randint(0, 4, (8,)).cuda()
model = mlp()
opt = adamw(model, fused=True)
scaler = torch.amp.GradScaler()


def step():
    opt.zero_grad()
    scaler.scale(loss := F.cross_entropy(model(x), labels)).backward()
    scaler.unscale_(opt)
    return loss.item()


# %%
# %%cudagraph g --quiet
step()

# %%
assert isinstance(error, cgi.CaptureError)
step()
