"""skipped: an operator that cannot be captured"""

import torch
import torch._inductor.config

from cases.compiled.helpers import double, graphed, repeat

x = torch.ones(4, 4, device="cuda")
state = [torch.zeros(1, device="cuda", dtype=each) for each in (torch.long, torch.long, *[torch.float] * 3, torch.int)]


def observe(t):
    return torch.ops.aten._fused_moving_avg_obs_fq_helper_functional(t, *state, 0.1, 0, 255, 0)[0]  # <- graph-skipped cannot be captured


both, only = graphed(lambda t: observe(t * 2)), graphed(double)
repeat(both if BAD else lambda t: observe(only(t)), x)
