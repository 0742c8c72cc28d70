"""skipped: a pool of the user's"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed

x = torch.ones(4, 4, device="cuda")
pool = torch.cuda.MemPool()


@graphed
def pooled(t):
    with torch.cuda.use_mem_pool(pool):
        return t * 2


(pooled if BAD else graphed(double))(x)  # <- graph-skipped `MemPool`
