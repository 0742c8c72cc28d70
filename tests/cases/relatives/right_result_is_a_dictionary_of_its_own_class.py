"""right: the captured code fills a new dictionary of its own class, as the outputs of transformers do"""

import torch


class Output(dict):
    def __init__(self, **parts):
        for name, part in parts.items():
            if len(self) < 4:
                self[name] = part * 2


def capture(x):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        return graph, Output(first=x, second=x)


x = torch.ones(2).cuda()
graph, out = capture(x)
graph.replay()
print(out["second"].tolist())
