# Right: each graph takes the last one's output under the same name, and has a pool of its own.
import torch

x, graphs = torch.ones(4, device="cuda"), [torch.cuda.CUDAGraph() for _ in range(2)]
with torch.cuda.graph(graphs[0]):
    hidden = x * 2
with torch.cuda.graph(graphs[1]):
    hidden = hidden + 1
results = []
for step in range(3):
    x.fill_(step)
    graphs[0].replay()
    graphs[1].replay()
    results.append(hidden[0].item())
print("RIGHT" if results == [1, 3, 5] else "WRONG")
