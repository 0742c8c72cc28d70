"""a frozen learning rate is in the node that takes it"""

import torch
import torch.nn.functional as F

from cases.notebooks.helpers import adamw, mlp

x = torch.randn(8, 16).cuda()
labels = torch.randint(0, 4, (8,)).cuda()
model = mlp()
opt = adamw(model, fused=True)

# %%
# %%cudagraph g --quiet --warmup 2
opt.zero_grad()
F.cross_entropy(model(x), labels).backward()
opt.step()

# %%
opt.param_groups[0]["lr"] = 5e-4
(finding,) = [f for f in g.validate() if f.rule == "frozen-value"]
assert all("adam" in g.graph.nodes[n]["operator"] for n in finding.nodes)
