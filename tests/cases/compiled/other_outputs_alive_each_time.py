"""other outputs are alive each time"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed

x = torch.ones(4, 4, device="cuda")
spread, fast = graphed(lambda t: [t * 2, t * 3, t * 4, t * 5]), graphed(double)
for step in (0, 0, 1, 2, 3):
    torch.compiler.cudagraph_mark_step_begin()
    kept = spread(x)[step : step + 1]
    kept = kept if BAD else [each.clone() for each in kept]
    fast(x)  # <- re-recorded `kept` is still alive clones
