"""right: a graph break, in inference mode"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed

x = torch.ones(4, 4, device="cuda")


@graphed
def twice(t):
    t = t * 2
    torch._dynamo.graph_break()
    return t * 2


with torch.inference_mode():
    for _ in range(4):
        y = twice(x)
        assert y.sum().item() == 64
