"""right: compiled code"""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(8, 8), nn.GELU()).cuda().requires_grad_(False)
compiled, batches = torch.compile(model, mode="reduce-overhead"), [torch.randn(4, 8).cuda() for _ in range(5)]
right = all(torch.allclose(compiled(each), model(each), atol=1e-5) for each in batches)
torch.compiler.reset()
