"""a capture inside the capture is no mask"""

import torch

from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()


# %%
# %%cudagraph g --quiet
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    y = x * 2

# %%
assert "mask" not in said(error) and "capture" in said(error), said(error)
