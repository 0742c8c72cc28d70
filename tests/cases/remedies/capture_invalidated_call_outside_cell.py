"""capture-invalidated: call it outside the cell"""

import torch

from cases.remedies.helpers import number

x = number(2)
y = None
box = 2 * torch.eye(3, device="cuda")
values = torch.linalg.eigvalsh(box)

# %%
# %%cudagraph g --quiet --replay
y = x * (torch.linalg.eigvalsh(box) if BAD else values)

# %%
right = y.tolist() == [4] * 3
