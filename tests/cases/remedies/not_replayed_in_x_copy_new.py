"""not-replayed: as in x.copy_(new)"""

from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
x = number(2)
old = x
with graph(own):
    if BAD:
        x = x * 2
    else:
        typed(x * 2)
replayed(2)
right = x.item() == 8
