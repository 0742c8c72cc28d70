"""a view of an output"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, repeat

x = torch.ones(4, 4, device="cuda")
repeat(fast := graphed(double), x)
row = fast(x)[0] if BAD else fast(x)[0].clone()
fast(x + 1)
right = row.sum().item() == 8  # <- pool-overwrite `row`
