"""a view of a graphed call's output is kept"""

import torch
from torch import nn

torch.manual_seed(0)
act = torch.cuda.make_graphed_callables(nn.Tanh(), (torch.ones(2, 4).cuda(),))
row = act(torch.ones(2, 4).cuda())[0]
row = row if BAD else row.clone()
act(torch.zeros(2, 4).cuda())
print(row.sum().item())  # <- pool-overwrite row
