"""rebound-variable: as in x.copy_(new)"""

from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
x = number(2)
y = None
with graph(own):
    y = x * 2
if BAD:
    old, x = x, number(5)
else:
    typed(number(5))
replayed()
right = y.item() == 10
