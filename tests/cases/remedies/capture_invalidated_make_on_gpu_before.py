"""capture-invalidated: Make it on the GPU before the cell"""

import torch

from cases.remedies.helpers import number

x = number(2)
y = None
table = torch.tensor([3.0], device="cuda")

# %%
# %%cudagraph g --quiet --replay
y = x * (torch.tensor([3.0], device="cuda") if BAD else table)

# %%
right = y.item() == 6
