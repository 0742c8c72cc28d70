"""right: a loop variable that later code reuses"""

from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)
with graph(g):
    y = x
    for i in range(3):
        y = y + i
for i in range(5):
    g.replay()
right = y.item() == 5
