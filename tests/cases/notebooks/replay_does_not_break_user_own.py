"""a replay does not break the user's own capture"""

import torch

import cudagraph_inspector as cgi

x = torch.randn(8, 16).cuda()
g = cgi.capture(lambda: x * 2)
own = torch.cuda.CUDAGraph()
with torch.cuda.graph(own):
    y = x + 1
    try:
        g.replay()
    except cgi.ReplayError:
        pass
own.replay()
