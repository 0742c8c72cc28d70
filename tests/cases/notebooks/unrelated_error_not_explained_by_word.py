"""an unrelated error is not explained by a word in it"""

import torch
from torch import nn

import cudagraph_inspector as cgi
from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()
try:
    cgi.capture(lambda: torch.optim.SGD([nn.Parameter(x)], capturable=True))
except Exception as raised:
    text = str(raised) + (said(raised) if hasattr(raised, "findings") else "")
assert "Create the optimiser" not in text, text
