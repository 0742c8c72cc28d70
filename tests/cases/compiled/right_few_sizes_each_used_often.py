"""right: a few sizes that are each used often"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed

fast = graphed(double, dynamic=True)
for size in [*range(2, 7)] * 4:
    fast(torch.ones(size, device="cuda"))
