"""a layer of a graphed module is unfrozen, which is a fault, or frozen, which is not"""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)).cuda()
model[0].requires_grad_(not BAD)
x = torch.ones(1, 2).cuda()
graphed = torch.cuda.make_graphed_callables(model, (x,))  # <- frozen-value requires_grad
model[0].requires_grad_(BAD)
graphed(x).sum().backward()
print(model[0].weight.grad)
