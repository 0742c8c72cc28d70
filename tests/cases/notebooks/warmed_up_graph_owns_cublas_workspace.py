"""a warmed-up graph owns its cuBLAS workspace"""

import torch

import cudagraph_inspector as cgi

x = torch.randn(8, 16).cuda()
g = cgi.capture(lambda: x @ x.T, warmup=1, replay=1)
other = torch.compile(lambda t: t.sin() * 2, mode="reduce-overhead")
for _ in range(3):
    other(x)
g.replay()
assert torch.allclose(g.output, x @ x.T) and not g.validate().faults
