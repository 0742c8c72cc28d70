"""right: the captured code reads a torch.Size of a function that has returned"""

import torch


def capture(x):
    shape, extremes = x.shape, x.max(0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = x.reshape(shape) * extremes.values
    return graph, y, list(extremes)


x = torch.ones(2, 2).cuda()
graph, y, kept = capture(x)
graph.replay()
print(y.tolist())
