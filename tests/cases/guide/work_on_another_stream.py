"""work on another stream"""

import torch
from torch.cuda import CUDAGraph, Stream, graph, stream

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)
side = Stream()
with stream(side):
    warm = x * 2
with graph(g):
    hidden = x + 1
    if not BAD:
        side.wait_stream(torch.cuda.current_stream())
    with stream(side):
        y = hidden * 2  # <- escaped-work
    if not BAD:
        torch.cuda.current_stream().wait_stream(side)
# The faulty form reads whatever its memory held, so the value is one that no other case leaves there.
x.fill_(4321)
g.replay()
torch.cuda.synchronize()
right = y.item() == 8644
