"""outside-graphs: Move that work into the capture"""

from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
x = number(2)
y = None


def sample(logits):
    return logits.exp().log().abs().neg().neg().round()


with graph(own):
    y = x * 2 if BAD else sample(x * 2)
for _ in range(11):
    replayed()
    right = (sample(y) if BAD else y).item() == 4
