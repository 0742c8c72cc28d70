"""what torch cannot capture does not capture here"""

import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import said

w = torch.ones(4, 8).cuda().requires_grad_()

# %%
# %%cudagraph g --quiet
torch.autograd.grad(w.prod(1).sum(), w)

# %%
assert isinstance(error, cgi.CaptureError) or said(g)
