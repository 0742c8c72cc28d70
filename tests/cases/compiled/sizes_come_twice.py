"""sizes that come twice"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed

fast = graphed(double, dynamic=True)
for size in range(2, 7):
    batch = torch.ones(size if BAD else 8, device="cuda")
    fast(batch), fast(batch)  # <- re-recorded `double` recorded 5 times `t` size Pad
