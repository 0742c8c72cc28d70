"""raises: gradients that are accumulated"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, linear

x = torch.ones(4, 4, device="cuda")
fast = graphed(head := linear())
head.weight.grad = None if BAD else torch.zeros_like(head.weight)
for _ in range(3):
    fast(x).sum().backward()  # <- pool-overwrite `head.weight.grad` zeros_like
right = head.weight.grad[0, 0].item() == 12
