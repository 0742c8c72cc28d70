"""batch norm statistics survive Verify, First NaN and Profile"""

import torch
from torch import nn

x = torch.randn(8, 16).cuda()
# native_batch_norm writes its running statistics, and its schema does not say so.
norm = nn.BatchNorm1d(16).cuda()

# %%
# %%cudagraph g --quiet
y = norm(x + 3)

# %%
before = norm.running_mean.cpu()
assert g.verify().ok
g.find_nan(), g.profile(2)
assert torch.equal(norm.running_mean.cpu(), before)
g.replay()
assert not torch.equal(norm.running_mean.cpu(), before)
