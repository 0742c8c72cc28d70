"""random numbers are drawn on the host"""

import numpy as np
import torch

from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()


# %%
# %%cudagraph g --quiet
mix = np.random.beta(0.4, 0.4)
y = mix * x + (1 - mix) * x.flip(0)

# %%
names(said(g), "random")
