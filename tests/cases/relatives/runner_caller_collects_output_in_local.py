"""a runner's caller collects its output in a local list"""

import torch

torch.manual_seed(0)


class Runner:
    def __init__(self):
        self.x, self.graph = torch.zeros(4).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.y = self.x * 2  # <- aliased-output kept[0] kept[1]

    def __call__(self, value):
        self.x.fill_(value)
        self.graph.replay()
        return self.y


def main():
    runner, kept = Runner(), []
    for value in range(3):
        out = runner(value)
        kept.append(out[:2] if BAD else out[:2].clone())
    print([each.tolist() for each in kept])


main()
