"""replays overwrite the gradients that the cell would add to"""

import torch
import torch.nn.functional as F

from cases.notebooks.helpers import mlp, names, said

x = torch.randn(8, 16).cuda()
labels = torch.randint(0, 4, (8,)).cuda()
model = mlp()

# %%
# %%cudagraph g --quiet
F.cross_entropy(model(x), labels).backward()

# %%
g.replay(2)
names(said(g, deep=True), "grad")
