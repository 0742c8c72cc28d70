"""the previous output is kept from a late step on"""

import torch

x, previous = torch.zeros(4).cuda(), None
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    y = x * 2
for step in range(8):
    x.fill_(step)
    graph.replay()
    out = y
    print(out.sum().item())
    if step >= 5:
        if previous is not None:
            print((out.sum() - previous.sum()).item())  # <- aliased-output previous
        previous = out if BAD else out.clone()
