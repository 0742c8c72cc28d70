"""skipped: torch.cond"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, repeat

x = torch.ones(4, 4, device="cuda")


@graphed
def choose(flag, t):
    return torch.cond(flag, double, double, (t,)) if BAD else torch.where(flag, t * 2, t * 2)  # <- graph-skipped chooses torch.where


repeat(choose, x[0, 0] > 0, x)
