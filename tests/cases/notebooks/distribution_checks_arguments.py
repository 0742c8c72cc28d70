"""a distribution checks its arguments"""

import torch
from torch.distributions import Normal

from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()


# %%
# %%cudagraph g --quiet --warmup 1
y = Normal(x, x.exp(), validate_args=True).rsample()

# %%
refusal = said(error)

# %%
# %%cudagraph g --quiet --warmup 1
y = Normal(x, x.exp(), validate_args=False).rsample()

# %%
names(refusal, "validate_args=False")
assert not error and not said(g) and g.verify().ok, error or said(g)
