"""another live graph's pool is not freed memory"""

import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()
first, second = (torch.cuda.CUDAGraph(keep_graph=True) for _ in range(2))
with torch.cuda.graph(first):
    b = x + 1
with torch.cuda.graph(second):
    b = b.clone()
assert "freed-buffer" not in said(cgi.adopt(second))
