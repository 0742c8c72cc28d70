"""a kernel on the default stream is named, also when it writes a temporary"""

import torch
from cuda.bindings import driver

from cases.notebooks.helpers import names, said
from cudagraph_inspector.examples import toy

x = torch.randn(8, 16).cuda()
toy.start()


def activate(t):
    out = torch.empty_like(t)
    toy.launch("relu", driver.CUdeviceptr(out.data_ptr()), driver.CUdeviceptr(t.data_ptr()), t.numel(), stream=0)
    return out


# %%
# %%cudagraph g --quiet
y = activate(x + 1) * 2

# %%
names(said(error or g), "stream")
