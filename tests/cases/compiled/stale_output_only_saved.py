"""a stale output is only saved"""

import io

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, repeat

x = torch.ones(4, 4, device="cuda")
repeat(fast := graphed(double), x)
before = fast(x) if BAD else fast(x).clone()
fast(x + 1)
torch.save(before, io.BytesIO())  # <- pool-overwrite `before` `torch.save`
