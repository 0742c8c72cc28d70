# says: overwritten
# A capture drops the last name of its input, so a later graph of the pool gets that block, and is replayed out of order.
import sys

import torch

FIXED = "fixed" in sys.argv

x, pool = torch.ones(4, device="cuda"), torch.cuda.graph_pool_handle()
first, second, third = (torch.cuda.CUDAGraph() for _ in range(3))
with torch.cuda.graph(first, pool=pool):
    hidden = x + 1
with torch.cuda.graph(second, pool=pool):
    y = hidden + 3
    del hidden
with torch.cuda.graph(third, pool=pool):
    z = x + 9
for graph in (first, second, third) if FIXED else (first, third, second):
    graph.replay()  # <-
print("RIGHT" if y[0] == 5 else "WRONG")
