"""an adopted graph is closed once its owner captures again"""

import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()
own, a = torch.cuda.CUDAGraph(keep_graph=True), torch.empty_like(x)
with torch.cuda.graph(own):
    a.copy_(x)
g = cgi.adopt(own)
own.reset()
with torch.cuda.graph(own):
    a.add_(1)
names(said(g), "graph-closed")
