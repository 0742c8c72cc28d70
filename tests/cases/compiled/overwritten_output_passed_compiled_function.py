"""an overwritten output that is passed to a compiled function"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, repeat

x = torch.ones(4, 4, device="cuda")
repeat(fast := graphed(double), x)
old = fast(x) if BAD else fast(x).clone()
fast(x + 1)
right = torch.compile(lambda t: t * 3)(old)[0, 0].item() == 6  # <- pool-overwrite `old` a compiled call
