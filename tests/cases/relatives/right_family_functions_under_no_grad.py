"""right: a family of functions under no_grad and autocast"""

import torch
from torch import nn

from cases.relatives.helpers import warmed

torch.manual_seed(0)
x, graphs, outs = torch.randn(4, 4).cuda(), [], []
layers = [nn.Linear(4, 4).cuda(), nn.Linear(4, 4).cuda(), torch.cos]
with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
    for size, layer in enumerate(layers, 1):
        warmed(lambda: layer(x[:size]))
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            outs.append(layer(x[:size]))
for graph, out in zip(graphs, outs):
    graph.replay()
    print(out.tolist())
