"""code skips its work while capturing"""

import torch

from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()
probed = torch.zeros(8, 16).cuda()


def probe(t):
    if not torch.cuda.is_current_stream_capturing():
        probed.copy_(t)


# %%
# %%cudagraph g --quiet --warmup 1
y = x * 2
probe(y)

# %%
names(said(g, deep=True), "probe")
