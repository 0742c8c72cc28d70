"""raises: a cache that is born in the pool"""

import torch
import torch._inductor.config
from torch import nn

from cases.compiled.helpers import graphed

x = torch.ones(4, 4, device="cuda")


class Cached(nn.Module):
    cache = None

    def forward(self, t):
        if self.cache is None:
            self.cache = t * 2
        return t - self.cache


fast = graphed(model := Cached())
model.cache = None if BAD else x * 2
for _ in range(3):
    right = fast(x)[0, 0].item() == -1  # <- pool-overwrite `model.cache` beforehand
