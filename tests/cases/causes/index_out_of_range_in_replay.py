# says: died assert graph
# Positions run past the end of a table in a later replay. The error surfaces at a line that has nothing to do with it.
import sys

import torch

FIXED = "fixed" in sys.argv

table, position = torch.ones(8 if FIXED else 4, 2, device="cuda"), torch.zeros(1, dtype=torch.long, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    row = table.index_select(0, position)
    position += 1
for _ in range(6):
    graph.replay()  # <-
total = row.sum().item()  # <-
print("RIGHT" if total == 2 else "WRONG")
