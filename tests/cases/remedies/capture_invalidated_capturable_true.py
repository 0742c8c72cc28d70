"""capture-invalidated: capturable=True"""

import torch

from cases.remedies.helpers import number

weight = number(1, requires_grad=True)
optimizer, weight.grad = torch.optim.Adam([weight], capturable=not BAD), number(1)

# %%
# %%cudagraph g --quiet --warmup 1 --replay
optimizer.step()

# %%
right = optimizer.state[weight]["step"].item() == 2
