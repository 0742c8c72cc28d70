"""a capture that broke is not adopted as clean"""

import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()
own = torch.cuda.CUDAGraph(keep_graph=True)

# %%
with torch.cuda.graph(own):
    h = x + 1
    y = h * torch.arange(16.0).to(x.device)

# %%
try:
    text = said(cgi.adopt(own))
except cgi.InspectorError as refusal:
    text = str(refusal)
assert text and "keep_graph" not in text, text
