"""right: the graph only clears an optimiser's gradients, and its steps are counted on the CPU"""

import torch

torch.manual_seed(0)
model, x = torch.nn.Linear(2, 2).cuda(), torch.ones(2).cuda()
optimizer = torch.optim.Adam(model.parameters())


def backward():
    optimizer.zero_grad(set_to_none=False)
    model(x).square().sum().backward()


backward()
optimizer.step()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    backward()
for _ in range(3):
    graph.replay()
    optimizer.step()
print(model.weight.tolist())
