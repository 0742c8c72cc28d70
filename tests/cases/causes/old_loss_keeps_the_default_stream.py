# says: loss
# The warm-up's loss keeps autograd nodes that belong to the default stream, and backward then waits on it (pytorch#180090).
import sys

import torch

FIXED = "fixed" in sys.argv

model, x, graph = torch.nn.Linear(8, 8).cuda(), torch.ones(4, 8, device="cuda"), torch.cuda.CUDAGraph()
loss = model(x).sum()
loss.backward()
if FIXED:
    del loss
with torch.cuda.graph(graph):  # <-
    loss = model(x).sum()
    loss.backward()  # <-
graph.replay()
print("RIGHT" if model.bias.grad[0] == 8 else "WRONG")
