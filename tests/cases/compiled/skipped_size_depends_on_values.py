"""skipped: a size that depends on values"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, repeat

x = torch.ones(4, 4, device="cuda")


@graphed(fullgraph=True)
def positive(t):
    t = t * 2
    return t.nonzero() if BAD else torch.where(t > 0, t, 0)  # <- graph-skipped `nonzero` 1 kernel outside torch.where


with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
    repeat(positive, x)
