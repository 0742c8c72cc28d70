"""no-value-yet: Replay the graph before you use its outputs"""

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
if not BAD:
    replayed()
right = (y.clone() + 1).item() == 5
