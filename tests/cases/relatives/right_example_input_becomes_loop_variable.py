"""right: an example input becomes the loop's variable"""

import torch

from cases.relatives.helpers import graphed

torch.manual_seed(0)


def capture(function, static):
    graph, out = graphed(lambda: function(static))

    def run(given):
        static.copy_(given)
        graph.replay(), graph.replay()
        return out

    return run


x = torch.zeros(4).cuda()
run = capture(torch.sin, x)
for x in torch.randn(3, 4).cuda():
    print(run(x * 2).tolist())
