"""a cell that needs our help says so"""

import torch

from cases.notebooks.helpers import adamw, mlp, names

x = torch.randn(8, 16).cuda()
# The same lines fail under torch.cuda.graph, because the old loss is tied to the default stream.
model = mlp()
opt = adamw(model)
opt.zero_grad()
loss = model(x).sum()
loss.backward()
opt.step()

# %%
# %%cudagraph g --quiet
opt.zero_grad()
loss = model(x).sum()
loss.backward()
opt.step()

# %%
names(" ".join([*g.snapshot.notes, *(f.message for f in g.validate() if f.rule != "no-value-yet")]), "`loss`")
