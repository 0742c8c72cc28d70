"""a backward pass that never comes"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, linear

x = torch.ones(4, 4, device="cuda")
fast = graphed(linear())
with torch.set_grad_enabled(BAD):
    for _ in range(8):
        logits = fast(x)  # <- never-replayed 8 times backward no_grad
