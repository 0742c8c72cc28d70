"""a TorchScript module can be debugged"""

import torch
from torch import nn

import cudagraph_inspector as cgi

x = torch.randn(8, 16).cuda()
model = torch.jit.script(nn.Linear(16, 4).cuda())
g = cgi.capture(lambda: model(x))
assert g.verify().ok and g.find_nan() is None and len(g.profile(2).node_us) == len(g.graph)
