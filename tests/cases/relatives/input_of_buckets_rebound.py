"""the input of graphs that a loop captured is rebound"""

import torch


class Runner:
    def __init__(self):
        self.x = torch.zeros(8, 4).cuda()
        self.graphs = {rows: self.capture(rows) for rows in (8, 4, 2)}

    def capture(self, rows):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = self.x[:rows] * 2  # <- rebound-variable self.x
        return graph, y

    def __call__(self, batch):
        self.x[: len(batch)] = batch
        graph, y = self.graphs[len(batch)]
        graph.replay()
        return y.sum().item()


runner = Runner()
for step in range(4):
    if BAD and step == 2:
        old, runner.x = runner.x, runner.x.clone()
    print(runner(torch.ones(4, 4).cuda() + step))
