"""a rebound input"""

from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)


def main():
    first = rate = number(1)
    with graph(g):
        y = rate * x  # <- rebound-variable
    rate = number(5) if BAD else rate.fill_(5)
    g.replay()
    return y.item() == 10


right = main()
