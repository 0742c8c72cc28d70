"""skipped: a copy between devices"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, repeat

x = torch.ones(4, 4, device="cuda")


@graphed
def through_host(t):
    t = t * 2
    t = t.cpu().to("cuda", torch.float32) if BAD else t  # <- graph-skipped 2 graphs copies between devices `t`
    return t * 2


repeat(through_host, x)
