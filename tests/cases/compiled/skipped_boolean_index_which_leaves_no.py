"""skipped: a boolean index, which leaves no partition"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, repeat

x = torch.ones(4, 4, device="cuda")


@graphed
def masked(t, mask, new):
    return t.index_put_((mask,), new) if BAD else torch.where(mask, new.view(4, 4), t)  # <- graph-skipped boolean mask torch.where


repeat(masked, x.clone(), x > 0, x.flatten().clone())
