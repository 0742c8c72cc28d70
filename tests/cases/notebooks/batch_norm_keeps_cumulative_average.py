"""a batch norm keeps a cumulative average"""

import torch
from torch import nn

from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()
norm = nn.BatchNorm1d(16, momentum=None).cuda()

# %%
# %%cudagraph g --quiet --warmup 1
y = norm(x)

# %%
refusal = said(error)
norm.momentum = 0.1

# %%
# %%cudagraph g --quiet --warmup 1
y = norm(x)

# %%
names(refusal, "momentum=None")
assert not error and not said(g) and g.verify().ok, error or said(g)
