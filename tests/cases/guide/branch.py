"""a branch"""

import torch
from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)


def step(turn):
    return x + 1 if turn % 2 else x - 1


turn, odd = 0, number(0)
with graph(g):
    y = step(turn) if BAD else torch.where(odd > 0, x + 1, x - 1)  # <- frozen-value
if BAD:
    turn = 1
odd.fill_(1)
g.replay()
right = y.item() == 3
