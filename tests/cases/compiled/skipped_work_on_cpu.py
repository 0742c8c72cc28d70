"""skipped: work on the CPU"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, repeat

x = torch.ones(4, 4, device="cuda")
mix = torch.eye(4, device="cpu" if BAD else "cuda")


@graphed
def mixed(t):
    t = (t * 2).to(mix.device)
    t = t @ mix  # <- graph-skipped 2 graphs on the CPU
    return t.cuda() * 2


repeat(mixed, x)
