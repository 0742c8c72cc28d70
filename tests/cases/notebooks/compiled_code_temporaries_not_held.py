"""compiled code's temporaries are not held"""

import torch
from torch import nn

import cudagraph_inspector as cgi

blocks = [torch.compile(nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 1024), nn.GELU(), nn.Linear(1024, 16)).cuda())] * 12
big = torch.ones(2048, 16).cuda()


@torch.no_grad()
def forward():
    h = big
    for block in blocks:
        h = block(h)
    return h


forward()


def reserved_by(**options):
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    with cgi.capture(forward, **options):
        return torch.cuda.memory_reserved() - before


reserved_by(ops=False)
assert reserved_by(ops=True) <= 1.1 * reserved_by(ops=False)
