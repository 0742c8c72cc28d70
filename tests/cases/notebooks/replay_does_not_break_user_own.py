"""a replay does not break the user's own capture"""

import pytest
import torch

import cudagraph_inspector as cgi

x = torch.randn(8, 16).cuda()
g = cgi.capture(lambda: x * 2)
own = torch.cuda.CUDAGraph()
with torch.cuda.graph(own):
    y = x + 1
    with pytest.raises(cgi.ReplayError, match="capture"):
        g.replay()
own.replay()
assert torch.equal(y, x + 1)
