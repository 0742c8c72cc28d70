"""sizes that never come again"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, settings

fast = graphed(double, dynamic=True)
with settings({"triton.cudagraph_capture_sizes": None if BAD else (2,)}):
    for size in range(2, 12):
        fast(torch.ones(size, device="cuda"))  # <- never-replayed 10 times cudagraph_capture_sizes
