"""kept outputs of a graphed call are only saved"""

import io

import torch
from torch import nn

torch.manual_seed(0)
layer = torch.cuda.make_graphed_callables(nn.Linear(4, 4).cuda(), (torch.ones(2, 4).cuda(),))
kept = []
for value in (1.0, 2.0):
    out = layer(torch.full((2, 4), value).cuda()).detach()
    kept.append(out if BAD else out.clone())
torch.save([kept, out], file := io.BytesIO())  # <- pool-overwrite kept[0] torch.save
print([each.tolist() for each in torch.load(io.BytesIO(file.getvalue()))[0]])
