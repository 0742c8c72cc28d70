"""a graphed module's weight is replaced"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.Linear(4, 2)).cuda()
x, optimizer = torch.randn(2, 4).cuda(), torch.optim.SGD(model.parameters(), 0.1)
model = torch.cuda.make_graphed_callables(model, (x,))  # <- rebound-variable model[0].bias
for step, x in enumerate(torch.randn(3, 2, 4).cuda()):
    if BAD and step == 2:
        model[0].bias = nn.Parameter(torch.zeros(4).cuda())
    optimizer.zero_grad()
    (loss := model(x).square().sum()).backward()
    optimizer.step()
    print(loss.item())
