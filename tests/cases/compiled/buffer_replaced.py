"""a buffer that is replaced"""

import torch
import torch._inductor.config

from cases.compiled.helpers import Shift, graphed

x = torch.ones(4, 4, device="cuda")
kept = []
fast = graphed(model := Shift())
for step in range(6):
    assert fast(x)[0, 0].item() == 1 - step  # <- re-recorded `Shift.forward` 5 times in 6 calls `model.centre` `copy_`
    kept.append(new := model.centre + 1)
    model.centre = new if BAD else model.centre.copy_(new)
