"""differs-from-eager: Keep it on the GPU"""

import numpy as np
from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
x = number(2)
y = None
# verify
gain, scale = number(2), np.full(1000, 2.0)
with graph(own):
    y = x * (float(scale.mean()) if BAD else gain)
scale.fill(3), gain.fill_(3)
replayed()
right = y.item() == 6
