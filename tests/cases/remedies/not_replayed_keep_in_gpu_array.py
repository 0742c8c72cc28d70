"""not-replayed: Keep it in a GPU array"""

from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
x = number(2)
y = None
count = 0 if BAD else number(0)
with graph(own):
    count += 1
    y = x * count
replayed(3)
right = y.item() == 6
