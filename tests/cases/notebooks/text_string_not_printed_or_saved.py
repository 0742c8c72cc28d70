"""the text of a string is not printed or saved"""

import pathlib
import types

import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()
settings, graph = types.SimpleNamespace(token="k7Qm2" * 7), torch.cuda.CUDAGraph()
with cgi.watch() as watch:
    with torch.cuda.graph(graph):
        y = x * 2 if settings.token else x
    settings.token = "Zr94p" * 7
    graph.replay()
watch.save("watch.json"), watch.save("watch.html")
text = said(watch) + pathlib.Path("watch.json").read_text() + pathlib.Path("watch.html").read_text()
assert "settings.token" in text and "k7Qm2" not in text and "Zr94p" not in text
