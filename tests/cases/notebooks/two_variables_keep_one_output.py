"""two variables keep the one output"""

import torch

from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()


def call(value):
    x.fill_(value)
    g.replay()
    return y


# %%
# %%cudagraph g --quiet
y = x * 2

# %%
first = call(1.0)
second = call(2.0)
names(said(g), "first")
