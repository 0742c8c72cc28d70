"""skipped: a reason that we do not know"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, settings

x = torch.ones(4, 4, device="cuda")
with settings(force_disable_cudagraph_TESTING_ONLY=BAD):
    graphed(lambda t: t * (9 if BAD else 2))(x)  # <- graph-skipped torch says "force_disable_cudagraph_TESTING_ONLY"
