"""code that asks whether it is captured"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)


def step():
    y = x * 2
    if torch.cuda.is_current_stream_capturing():
        y = y.neg() if BAD else y
    return y


expected = step().item()
with graph(g):
    y = step()  # <- diverges-from-cell
g.replay()
right = y.item() == expected
