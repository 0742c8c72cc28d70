"""the element of a host array that changed is named, and its value is not"""

import numpy as np
import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import names

x = torch.randn(8, 16).cuda()
ids, table = np.array([48151, 62342, 77113]), torch.arange(91000, 91006).reshape(2, 3).t()
backwards, gone, graph = np.arange(55500.0, 55504.0)[::-1], np.array([31337]), torch.cuda.CUDAGraph()
with cgi.watch() as watch:
    with torch.cuda.graph(graph):
        y = x * float(ids.sum() + table.sum() + backwards[0] + gone[0])
    ids[1], table[2, 0], backwards[0], gone = 90210, 86753, 44404, None
    graph.replay()
text = " ".join(each.message for each in watch.findings)
names(text, *(f"`{name}` has changed since the capture, first in element {at}" for name, at in dict(ids=[1], table=[2, 0], backwards=[0]).items()))
names(text, "`gone` was a host array at capture and is None now")
assert not [each for each in ("48151", "62342", "90210", "9100", "86753", "5550", "44404", "31337") if each in text]
