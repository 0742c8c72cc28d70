"""skipped: an input that is given other memory"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed

x = torch.ones(4, 4, device="cuda")


@graphed
def swap(t, new):
    if BAD:
        t.data = new * 2
    else:
        t.copy_(new * 2)


torch._dynamo.mark_static_address(state := x.clone())
swap(state, x)  # <- graph-skipped `swap` other memory `copy_`
