"""autocast's cached weights go stale"""

import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import mlp, names, said

x = torch.randn(8, 16).cuda()
model = mlp()
with torch.autocast("cuda", torch.bfloat16):
    g = cgi.capture(lambda: model(x), warmup=1)
names(said(g), "autocast")
