"""capture-invalidated: torch.where"""

import torch

from cases.remedies.helpers import number

x = number(2)
y = None


# %%
# %%cudagraph g --quiet --replay
y = (x / 2 if x.item() > 1 else x) if BAD else torch.where(x > 1, x / 2, x)

# %%
right = y.item() == 1
