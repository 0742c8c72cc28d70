# says: freed
# lucky
# A graph's input has no tensor any more, and the graph whose pool kept it is reset.
import sys

import torch

FIXED = "fixed" in sys.argv

x, first, second = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
with torch.cuda.graph(first):
    hidden = x * 2
with torch.cuda.graph(second):
    y = hidden + 1  # <-
del hidden
first.replay()
second.replay()
if not FIXED:
    first.reset()
second.replay()  # <-
print("RIGHT" if y[0] == 3 else "WRONG")
