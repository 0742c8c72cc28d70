# Right: checks and logs that wait for the GPU are left out of a capture, and an inner graph gives way to its module.
import torch


class Inner:
    def __init__(self):
        self.x, self.graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.y = self.x * 2

    def __call__(self, x):
        if not torch.cuda.is_current_stream_capturing():
            self.x.copy_(x)
            self.graph.replay()
            return self.y.clone()
        return x * 2


def step(x):
    if not torch.cuda.is_current_stream_capturing():
        assert (x >= 0).all()
        bad = torch.isnan(x).any()
        if bad:
            raise ValueError("NaN")
        print("largest", x.max().item())
    return inner(x) + 1


inner, x, graph = Inner(), torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
expected = step(x)
with torch.cuda.graph(graph):
    y = step(x)
warm_up = y * 2
graph.replay()
print("RIGHT" if torch.equal(y, expected) else "WRONG")
