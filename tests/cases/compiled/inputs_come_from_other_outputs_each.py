"""inputs that come from other outputs each time, up to torch's limit"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, settings

x = torch.ones(4, 4, device="cuda")
spread, fast = graphed(lambda t: [t * 2, t * 3, t * 4, t * 5]), graphed(double)
with settings({"triton.cudagraph_unexpected_rerecord_limit": 2}):
    for step in (0, 0, 1, 2, 3):
        torch.compiler.cudagraph_mark_step_begin()
        parts = spread(x)
        fast(parts[step] if BAD else parts[step].clone())  # <- graph-skipped limit of recordings `t` earlier graph Clone
