"""a shared pool"""

from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)
other = CUDAGraph()
with graph(g):
    eleven = x * 3 + 5
with graph(other, pool=g.pool()):
    four = x * x
other.replay()
kept = four if BAD else four.clone()
g.replay()
right = kept.item() == 4  # <- pool-overwrite
