"""right: a scheduler of a tensor learning rate is made after the capture"""

import torch

weight = torch.ones(4, device="cuda", requires_grad=True)
weight.grad = torch.ones(4, device="cuda")
optimizer = torch.optim.Adam([weight], lr=torch.tensor(0.01, device="cuda"), capturable=True)
optimizer.step()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    optimizer.step()
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
graph.replay()
print(weight.tolist())
