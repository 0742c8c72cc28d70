# says: hidden
# forward stores an activation on the module. The program replaces it, and expects a replay to set it (pytorch#114844).
import sys

import torch

FIXED = "fixed" in sys.argv


class Net(torch.nn.Module):
    def forward(self, x):
        self.hidden = x * 2  # <-
        return self.hidden + 1


net, x, graph = Net(), torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = net(x)  # <-
if FIXED:
    net.hidden.fill_(100)
else:
    net.hidden = torch.full((4,), 100.0, device="cuda")  # <-
x.fill_(5)
graph.replay()  # <-
print("RIGHT" if net.hidden[0] == 10 else "WRONG")
