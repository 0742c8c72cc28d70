"""right: a caller has a table of names for one output, and keeps each result until the next"""

import torch

torch.manual_seed(0)
x = torch.zeros(4).cuda()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    y = x * 2


def infer(value):
    x.fill_(value)
    graph.replay()
    return y


def main():
    infer(0)
    table, latest = {"logits": y, "scores": y.detach()}, []
    for value in range(5):
        latest[:] = [infer(value)]
        print(table["scores"].tolist(), latest[0].tolist())


main()
