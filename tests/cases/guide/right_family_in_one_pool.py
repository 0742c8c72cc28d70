"""right: a family in one pool"""

import torch
from torch import nn
from torch.cuda import CUDAGraph, graph


class Server:
    def __init__(self):
        self.model, self.given, self.graphs, self.outputs = nn.Linear(4, 4).cuda(), torch.zeros(8, 4).cuda(), {}, {}
        pool = torch.cuda.graph_pool_handle()
        for self.size in (8, 4, 2):
            self.graphs[self.size], rows = CUDAGraph(), self.given[: self.size]
            with torch.no_grad(), graph(self.graphs[self.size], pool=pool):
                self.outputs[self.size] = self.model(rows * 2).relu()

    def __call__(self, batch):
        self.size = min(each for each in self.graphs if each >= len(batch))
        self.given[: len(batch)] = batch
        self.graphs[self.size].replay()
        return self.outputs[self.size][: len(batch)].clone()


server, batches = Server(), [torch.randn(n, 4).cuda() for n in (3, 8, 1, 5, 2, 7)]
right = all(torch.allclose(server(each), server.model(each * 2).relu(), atol=1e-5) for each in batches)
