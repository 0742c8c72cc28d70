"""watching operators does not change the graph"""

import torch

import cudagraph_inspector as cgi

# Under a dispatch mode torch takes every tensor for a subclass, and picks other backward formulas.
w, rows = torch.ones(4, 8).cuda().requires_grad_(), torch.zeros(4, dtype=torch.long).cuda()
watched, plain = (cgi.capture(lambda: torch.autograd.grad(w[rows].sum(), w), ops=ops) for ops in (True, False))
assert [n["symbol"] for n in watched.snapshot.nodes] == [n["symbol"] for n in plain.snapshot.nodes]
