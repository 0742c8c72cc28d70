"""replays in parallel"""

import torch
from torch.cuda import CUDAGraph, Stream, graph, stream

from cases.guide.helpers import hold_up, number

g = CUDAGraph()
x = number(2)
other, one, two = CUDAGraph(), Stream(), Stream()
with graph(g):
    hidden = x * 3
    hold_up()
    y = hidden + 1
    del hidden
with graph(other, pool=g.pool()):
    torch.cuda._sleep(100_000_000)
    z = (x * 5).neg()
with stream(one):
    g.replay()
if not BAD:
    two.wait_stream(one)
with stream(two):
    other.replay()  # <- unordered-replay
torch.cuda.synchronize()
right = y.item() == 7
