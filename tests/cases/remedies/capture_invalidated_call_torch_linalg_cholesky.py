"""capture-invalidated: Call torch.linalg.cholesky_ex"""

import torch

y = None
box = 4 * torch.eye(3, device="cuda")

# %%
# %%cudagraph g --quiet --replay
y = torch.linalg.cholesky(box) if BAD else torch.linalg.cholesky_ex(box).L

# %%
right = torch.equal(y, box / 2)
