"""capture-invalidated: divide by mask.sum()"""

import torch

y = None
values = torch.arange(4.0, device="cuda")

# %%
# %%cudagraph g --quiet --replay
mask = values > 1
y = values[mask].mean() if BAD else values.masked_fill(~mask, 0).sum() / mask.sum()

# %%
right = y.item() == 2.5
