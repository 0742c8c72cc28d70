"""bytes and the keys of a cache are not printed or saved either"""

import pathlib
import types

import numpy as np
import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()
secrets = ["k7Qm2" * 7, "Zr94p" * 7, "sk-4f9aa01c77d2e0b3", "tell me about my blood test"]
held = types.SimpleNamespace(key=secrets[0].encode(), raw=np.frombuffer(secrets[0].encode(), np.uint8).copy(), how="mean")
cache, graph = {secrets[2]: x + 1, (secrets[3], 1): x + 2, "layers.0.q_proj": x + 3}, torch.cuda.CUDAGraph()
index = torch.zeros(8, 16, dtype=torch.long).cuda()
with cgi.watch() as watch:
    with torch.cuda.graph(graph):
        y = sum(cache.values()) * len(held.key) * int(held.raw.sum())
        z = x.scatter_reduce(0, index, y, held.how)
    held.key, held.raw[:], held.how = secrets[1].encode(), list(secrets[1].encode()), secrets[1]
    graph.replay()
watch.save("watch.json"), watch.save("watch.html")
text = said(watch) + pathlib.Path("watch.json").read_text() + pathlib.Path("watch.html").read_text()
names(text, "`held.key` has changed since the capture.", "`held.raw` has changed since the capture, first in element [0]", "was 'mean'", "layers.0.q_proj")
assert not [each for each in (*secrets, "107", b"k7Qm2".hex()) if each[:10] in (said(watch) if each == "107" else text)]
