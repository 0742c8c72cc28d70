"""right: one function for many layers"""

import torch
import torch._inductor.config

from cases.compiled.helpers import Shift, graphed

x = torch.ones(4, 4, device="cuda")
layers = [graphed(Shift()) for _ in range(5)]
for _ in range(2):
    for layer in layers:
        layer(x).sum()
