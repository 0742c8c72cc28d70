"""a name that the capture rebinds is filled first, or carries its value on"""

import torch

old = total = torch.zeros(4).cuda()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    total.add_(2) if BAD else total.fill_(2)
    total = total + 2  # <- not-replayed total
for _ in range(3):
    graph.replay()
print(total.tolist())
