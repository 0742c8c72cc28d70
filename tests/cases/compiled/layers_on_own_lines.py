"""layers on lines of their own"""

import torch

from cases.compiled.helpers import graphed, repeat


@graphed
def layers(t, first, second):
    t = t @ first
    t = t.sin()
    t = t @ second
    return t.cumsum(0)


arguments = torch.ones(64, 4, device="cuda"), torch.ones(4, 64, device="cuda"), torch.ones(64, 32, device="cuda")
repeat(layers, *arguments)
