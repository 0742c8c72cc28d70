"""sums with atomics pass"""

import torch

import cudagraph_inspector as cgi

rows, values = torch.randint(0, 4, (100_000,)).cuda(), torch.randn(100_000).cuda()
cgi.assert_safe(lambda: torch.zeros(4, device="cuda").index_add_(0, rows, values))
