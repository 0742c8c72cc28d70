"""a dead input"""

from torch.cuda import CUDAGraph, Stream, graph, stream

from cases.guide.helpers import number

g = CUDAGraph()


def make():
    given = number(4)
    with graph(g):
        return given * 2, None if BAD else given  # <- freed-buffer


with stream(Stream()):
    y, kept = make()
    successor = number(7)
    g.replay()
    right = y.item() == 8
