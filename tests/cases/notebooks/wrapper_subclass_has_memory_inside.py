"""a wrapper subclass has memory inside it"""

import torch
from torch.testing._internal.two_tensor import TwoTensor

import cudagraph_inspector as cgi
from cases.notebooks.helpers import names, said

# So have DTensor, quantised, jagged and sparse tensors.
pair = TwoTensor(torch.ones(1 << 20).cuda(), torch.ones(1 << 20).cuda())
g = cgi.capture(lambda: pair * 2)  # noqa: F821
del pair
names(said(g), "pair")
