"""right: an operator that the user left out"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, repeat

x = torch.ones(4, 4, device="cuda")


@torch.library.custom_op("mine::outside", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def outside(t: torch.Tensor) -> torch.Tensor:
    return t + 1


outside.register_fake(torch.empty_like)
repeat(graphed(lambda t: outside(t * 2) * 2), x)
