"""Verify does not eat an iterator in silence"""

import torch

import cudagraph_inspector as cgi

batches = iter([torch.ones(4).cuda() for _ in range(20)])

# %%
# %%cudagraph g --quiet
y = next(batches) * 2

# %%
try:
    text = repr(g.verify())
except cgi.InspectorError as refusal:
    text = str(refusal)
assert len(list(batches)) == 19 or "batches" in text, text
