"""a product that does not point at a freed cuBLAS workspace is safe"""

import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()


def make():
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        y = x @ x.T
    return graph, y


own, y = make()
own, y = make()
assert not said(cgi.adopt(own))
