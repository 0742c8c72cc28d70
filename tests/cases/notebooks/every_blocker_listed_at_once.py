"""every blocker is listed at once"""

import torch

import cudagraph_inspector as cgi

x = torch.randn(8, 16).cuda()


def step():
    scale = torch.tensor([2.0], device="cuda")
    y = x * scale
    positive = y[y > 0]
    if positive.sum().item() > 1e9:
        print(y)
    return y


found = cgi.blockers(step)
assert len(found) == 3 and len({f.line for f in found}) == 3, found
