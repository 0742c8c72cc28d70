"""only an optimiser's step is captured, and a parameter gets its first gradient later"""

import torch

torch.manual_seed(0)
towers = [torch.nn.Linear(2, 2).cuda() for _ in range(2)]
optimizer = torch.optim.SGD([parameter for tower in towers for parameter in tower.parameters()], 0.1)


def capture(optimizer):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        optimizer.step()  # <- frozen-value towers[1].weight.grad None
    return graph


for index in range(1 if BAD else 2):
    towers[index](torch.ones(2).cuda()).sum().backward()
graph = capture(optimizer)
for index in range(2):
    optimizer.zero_grad(set_to_none=False)
    towers[index](torch.ones(2).cuda()).sum().backward()
    graph.replay()
print(towers[1].weight.tolist())
