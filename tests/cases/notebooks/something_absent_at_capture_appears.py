"""something absent at capture appears"""

import torch

from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()
adapter = None

# %%
# %%cudagraph g --quiet --replay
y = x * 2 if adapter is None else x * 2 + adapter

# %%
adapter = torch.ones(16).cuda()
names(said(g), "`adapter`")
