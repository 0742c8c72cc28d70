"""right: padding of -1 goes to a spare row"""

import torch

torch.manual_seed(0)
cache, rows, slots = torch.randn(9, 2).cuda(), torch.ones(4, 2).cuda(), torch.arange(4).cuda()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    cache[slots] = rows
for batch in ([4, 5, 6, 7], [0], [1, 2]):
    slots.fill_(-1)
    slots[: len(batch)] = torch.tensor(batch).cuda()
    graph.replay()
