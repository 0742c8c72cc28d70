"""aliased-output: .clone() in torch"""

import torch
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
results = []
for value in (1, 2, 3):
    x.fill_(value)
    replayed()
    results.append(y if BAD else y.clone())
right = torch.cat(results).tolist() == [2, 4, 6]
