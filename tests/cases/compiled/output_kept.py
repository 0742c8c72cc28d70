"""an output that is kept"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, repeat

x = torch.ones(4, 4, device="cuda")
repeat(fast := graphed(double), x)
before = fast(x) if BAD else fast(x).clone()
after = fast(x + 1)
right = (after - before)[0, 0].item() == 2  # <- pool-overwrite `before` `double` `sub` Clone
