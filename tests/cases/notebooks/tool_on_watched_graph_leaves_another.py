"""a tool on a watched graph leaves another graph's result in their pool as it was"""

import pytest
import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()
with cgi.watch() as watch:
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        a = (x * 2 + 1) * 3
    with torch.cuda.graph(second, pool=first.pool()):
        b = x * 5
    second.replay()
    watch.graphs[0].find_nan(), watch.graphs[0].profile(1)
    assert torch.equal(b, x * 5) and not said(watch), said(watch)
    watch.graphs[0].run_to(2), b.cpu()
    names(said(watch.graphs[0]), "pool-overwrite")
with pytest.warns(UserWarning, match="It overwrote `b`"):
    watch.graphs[0].replay()
