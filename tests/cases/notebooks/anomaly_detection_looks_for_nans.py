"""anomaly detection looks for NaNs"""

import torch

from cases.notebooks.helpers import mlp, names, said

x = torch.randn(8, 16).cuda()
model = mlp()

# %%
# %%cudagraph g --quiet --warmup 1
with torch.autograd.set_detect_anomaly(True):
    model(x).sum().backward()

# %%
refusal = said(error)

# %%
# %%cudagraph g --quiet --warmup 1
model.zero_grad()
with torch.autograd.set_detect_anomaly(True, check_nan=False):
    model(x).sum().backward()

# %%
names(refusal, "check_nan=False")
assert not error and not said(g) and g.verify().ok, error or said(g)
