# says: overwrit
# A cached counter is first made in a capture, in a block that an earlier graph of the pool still writes (ROCm/aiter#5393).
import functools
import sys

import torch

FIXED = "fixed" in sys.argv


@functools.lru_cache
def arrivals():
    return torch.zeros(64, device="cuda")  # <-


def split_sum(x):
    counter = arrivals()
    counter += 1  # <-
    result = torch.where(counter == 1, x * 2, 0)
    counter.zero_()
    return result


if FIXED:
    arrivals()
x, normed, pool = torch.ones(64, device="cuda"), torch.zeros(64, device="cuda"), torch.cuda.graph_pool_handle()
norm, large, small = (torch.cuda.CUDAGraph() for _ in range(3))
with torch.cuda.graph(norm, pool=pool):
    normed.copy_(x * 7)  # <-
with torch.cuda.graph(large, pool=pool):
    large_out = split_sum(x)
with torch.cuda.graph(small, pool=pool):
    small_out = split_sum(x)
large.replay()
norm.replay()  # <-
small.replay()  # <-
print("RIGHT" if small_out[0] == 2 else "WRONG")
