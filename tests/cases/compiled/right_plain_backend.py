"""right: the plain backend"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, repeat

x = torch.ones(4, 4, device="cuda")
repeat(torch.compile(double, backend="cudagraphs"), x)
