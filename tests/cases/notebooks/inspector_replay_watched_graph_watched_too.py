"""the inspector's replay of a watched graph is watched too"""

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
    try:
        watch.graphs[0].replay()
    except cgi.ReplayError as refusal:
        found = said(refusal)
    else:
        assert not torch.equal(b, x * 5), "it was not overwritten"
        found = said(watch)
names(found, "pool-overwrite")
