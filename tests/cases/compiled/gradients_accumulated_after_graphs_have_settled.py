"""gradients that are accumulated after the graphs have settled"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, linear

x = torch.ones(4, 4, device="cuda")
fast = graphed(head := linear())
for _ in range(3):
    fast(x).sum().backward()
    head.zero_grad()
head.weight.grad = None if BAD else torch.zeros_like(head.weight)
for step in (1, 2):
    fast(x * step).sum().backward()  # <- pool-overwrite `head.weight.grad` backward pass
right = head.weight.grad[0, 0].item() == 12
