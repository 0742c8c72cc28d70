"""torch keeps a pinned block that its capture used"""

import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import said

g = cgi.capture(lambda: torch.tensor([1.0, 2.0]).pin_memory().to("cuda", non_blocking=True), replay=1)
assert "kept-alive" not in said(g)
