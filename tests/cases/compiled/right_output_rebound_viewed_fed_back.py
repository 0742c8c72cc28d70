"""right: an output that is rebound, viewed and fed back"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, repeat

x = torch.ones(4, 4, device="cuda")
fast, y = graphed(double), x
repeat(fast, x)
for step in range(6):
    y = fast(y)
    row, same = y[0], y.detach()
    assert (row + same)[0, 0].item() == 4 << step
