"""a variable that the cell reads keeps its gradient path"""

import torch
from torch import nn

from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()
first, second = nn.Linear(16, 16).cuda(), nn.Linear(16, 16).cuda()

# %%
# %%cudagraph forward --quiet --replay
h = first(x)

# %%
# %%cudagraph rest --quiet --replay
h = second(h)
h.sum().backward()

# %%
assert first.weight.grad is not None or "`h`" in said(error), "the gradient was cut in silence"
