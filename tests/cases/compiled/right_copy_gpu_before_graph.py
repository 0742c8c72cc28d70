"""right: a copy to the GPU before the graph"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, repeat

x = torch.ones(4, 4, device="cuda")
repeat(graphed(lambda t: t.cuda() * 2), x.cpu())
