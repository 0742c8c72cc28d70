"""two functions of one step"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, repeat

x = torch.ones(4, 4, device="cuda")
first, second = graphed(double), graphed(lambda t: t * 3)
repeat(first, x), repeat(second, x)
for _ in range(3):
    if not BAD:
        torch.compiler.cudagraph_mark_step_begin()
    a = first(x)
    b = second(x)
    right = (a + b)[0, 0].item() == 5  # <- pool-overwrite `a` `double` `second` not between them
