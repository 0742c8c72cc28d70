"""torch's conditional node is captured, and its body has not escaped"""

import torch
from torch._higher_order_ops.cudagraph_conditional_nodes import if_else_node

import cudagraph_inspector as cgi
from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()
positive = torch.ones((), dtype=torch.bool).cuda()
with cgi.watch() as watch:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = if_else_node(positive, lambda t: (t + 1,), lambda t: (t - 1,), (x,))[0]
    positive.fill_(False), graph.replay()
assert torch.equal(y, x - 1) and not said(watch), said(watch)
