"""skipped: a tensor that visits the CPU"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, repeat

x = torch.ones(4, 4, device="cuda")


@graphed
def visits(t):
    hidden = t * 2
    host = hidden.cpu() if BAD else hidden  # <- graph-skipped `hidden` is copied to the CPU
    host = host + 1
    return host.cuda() * 3


repeat(visits, x)
