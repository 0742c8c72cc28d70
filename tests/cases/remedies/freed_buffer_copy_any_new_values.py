"""freed-buffer: copy any new values into it before a replay"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.remedies.helpers import number


def replayed(times=1):
    for _ in range(times):
        own.replay()


own = CUDAGraph()
y = None
flags, cast = torch.zeros(1, dtype=torch.bool, device="cuda"), number(0)


def capture():
    given = flags.float() if BAD else cast
    with graph(own):
        return given + 1


y = capture()
flags.fill_(True)
cast.copy_(flags)
replayed()
right = y.item() == 2
