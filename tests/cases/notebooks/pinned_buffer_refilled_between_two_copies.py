"""a pinned buffer is refilled between two copies"""

import torch

from cases.notebooks.helpers import names, said

staging, a, b = torch.zeros(8).pin_memory(), torch.zeros(8).cuda(), torch.zeros(8).cuda()

# %%
# %%cudagraph g --quiet
staging.fill_(1)
a.copy_(staging, non_blocking=True)
staging.fill_(2)
b.copy_(staging, non_blocking=True)

# %%
names(said(g), "staging")
