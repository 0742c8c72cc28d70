"""capture-invalidated: fused=True"""

import torch

from cases.remedies.helpers import number

weight, scaler = number(1, requires_grad=True), torch.amp.GradScaler()
optimizer = torch.optim.Adam([weight], 0.1, capturable=True, fused=not BAD)

# %%
# %%cudagraph g --quiet --warmup 1 --replay
optimizer.zero_grad()
scaler.scale(weight.sum()).backward()
scaler.step(optimizer)
scaler.update()

# %%
right = abs(weight.item() - 0.8) < 1e-4
