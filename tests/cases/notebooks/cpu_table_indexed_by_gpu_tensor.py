"""a CPU table indexed by a GPU tensor is no mask"""

import torch

from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()
alphas, t = torch.linspace(1, 0.1, 10), torch.tensor(3).cuda()

# %%
# %%cudagraph g --quiet
y = x * alphas[t].sqrt()

# %%
assert "mask" not in said(error) and "alphas" in said(error), said(error)
