"""a scalar"""

from torch.cuda import CUDAGraph, graph

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)


class Sampler:
    def __init__(self):
        self.power = 1.0 if BAD else number(1)
        with graph(g):
            self.out = x * self.power  # <- frozen-value

    def __call__(self, power):
        self.power = power if BAD else self.power.fill_(power)
        g.replay()
        return self.out.item()


right = Sampler()(3.0) == 6
