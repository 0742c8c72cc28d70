"""detached outputs in a list"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, repeat

x = torch.ones(4, 4, device="cuda")
repeat(fast := graphed(double), x)
losses = []
for step in range(3):
    loss = fast(x * step)
    losses.append(loss.detach() if BAD else loss.clone())
right = torch.stack(losses)[:, 0, 0].tolist() == [0, 2, 4]  # <- pool-overwrite `losses[0]` the next such call
