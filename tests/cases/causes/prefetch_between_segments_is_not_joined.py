# says: stream
# lucky
# An eager break between two graphs prefetches on a side stream, and the next graph does not wait for it (vllm#57785).
import sys

import torch

FIXED = "fixed" in sys.argv

table, rows = torch.arange(4.0).pin_memory(), torch.zeros(4, device="cuda")
x, side, head, tail = torch.ones(4, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
with torch.cuda.graph(head):
    hidden = x * 2
with torch.cuda.graph(tail, pool=head.pool()):
    y = hidden + rows  # <-
head.replay()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    rows.copy_(table, non_blocking=True)  # <-
if FIXED:
    torch.cuda.current_stream().wait_stream(side)
tail.replay()  # <-
print("RIGHT" if y.tolist() == [2, 3, 4, 5] else "WRONG")
