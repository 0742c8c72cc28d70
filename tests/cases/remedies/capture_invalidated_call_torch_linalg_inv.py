"""capture-invalidated: Call torch.linalg.inv_ex"""

import torch

y = None
box = 2 * torch.eye(3, device="cuda")

# %%
# %%cudagraph g --quiet --replay
y = torch.inverse(box) if BAD else torch.linalg.inv_ex(box).inverse

# %%
right = torch.equal(y, box / 4)
