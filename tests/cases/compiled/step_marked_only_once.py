"""a step that is marked only once"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed

x = torch.ones(4, 4, device="cuda")
fast, kept = graphed(double), []
for step in range(8):
    if step == 0 or not BAD:
        torch.compiler.cudagraph_mark_step_begin()
    out = fast(x)  # <- never-replayed before every step
