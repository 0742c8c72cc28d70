"""skipped: partitions are off"""

import torch
import torch._inductor.config

from cases.compiled.helpers import graphed, repeat, settings

x = torch.ones(4, 4, device="cuda")


@graphed
def through_host(t):
    return (t.cpu() @ t.cpu()).cuda() if BAD else t @ t  # <- graph-skipped on the CPU


with settings(graph_partition=False):
    repeat(through_host, x)
