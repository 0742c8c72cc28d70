# says: project
# Loading a LoRA wraps a layer of a model that was already captured, and the pictures stay the same (stable-fast#143).
import sys

import torch

FIXED = "fixed" in sys.argv


class Adapted(torch.nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.adapter = base, torch.nn.Linear(4, 4).cuda()

    def forward(self, x):
        return self.base(x) + self.adapter(x)


class Denoiser(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.project(x).relu() + 1  # <-


@torch.no_grad()
def capture():
    model(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = model(x)
    return graph, y


model, x = Denoiser().cuda(), torch.randn(16, 4, device="cuda")
graph, y = capture()
graph.replay()
model.project = Adapted(model.project)  # <-
if FIXED:
    graph, y = capture()
graph.replay()  # <-
print("RIGHT" if torch.allclose(y, model(x)) else "WRONG")
