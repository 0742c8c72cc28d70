"""skipped: no caching allocator"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, settings

x = torch.ones(4, 4, device="cuda")
fast = graphed(lambda t: t * 7)
torch.cuda.memory.caching_allocator_enable(not BAD)
try:
    with settings(force_disable_caches=not BAD):
        fast(x)  # <- graph-skipped caching allocator compile cache
finally:
    torch.cuda.memory.caching_allocator_enable(True)
