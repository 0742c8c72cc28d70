"""state on the host"""

from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)


class Clock:
    ticks = 0


clock = Clock()
clock.ticks = 0 if BAD else number(0)
with graph(g):
    clock.ticks += 1  # <- not-replayed
    y = x * clock.ticks
g.replay()
g.replay()
right = y.item() == 4
