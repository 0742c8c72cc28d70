"""a wrapper adds a keyword on its way to the capture, and its caller changes another"""

import torch


def scaled(x, scale, out):
    return torch.mul(x, scale, out=out)


class Graphed:
    graph = None

    def __call__(self, x, **kwargs):
        if self.graph:
            self.x.copy_(x)
        else:
            self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
            kwargs["out"] = torch.empty_like(x)
            with torch.cuda.graph(self.graph):
                self.y = scaled(self.x, **kwargs)  # <- frozen-value scale
        self.graph.replay()
        return self.y.clone()


step = Graphed()
for count in range(4):
    print(step(torch.ones(4).cuda() + count, scale=3.0 if BAD and count > 1 else 2.0).tolist())
