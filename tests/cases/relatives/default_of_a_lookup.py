"""the default of a lookup matters only if the key is absent"""

import types

import torch

x, group = torch.ones(4).cuda(), {"decay": 0.5, "gain": 2.0}
on_device = {} if BAD else {"decay": torch.tensor(0.5).cuda()}
extras = types.SimpleNamespace(gain=3.0)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    y = x * on_device.get("decay", group["decay"])  # <- frozen-value decay
    y = y * getattr(extras, "gain", group["gain"])
for step in range(3):
    group.update(decay=0.5 / (1 + step), gain=step)
    for tensor in on_device.values():
        tensor.fill_(group["decay"])
    graph.replay()
    print(y.tolist())
