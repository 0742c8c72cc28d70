"""raises: a view of an output during warm-up"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed

x = torch.ones(4, 4, device="cuda")
fast = graphed(double)
first = fast(x) if BAD else fast(x).clone()
fast(x)
row = first[0]  # <- pool-overwrite `first` torch refuses
