"""an array that only a later run writes survives Verify"""

import torch

n, w, average = 0, torch.ones(4).cuda(), torch.full((4,), 7.0).cuda()


def sync():
    average.copy_(w)


# %%
# %%cudagraph g --quiet
n += 1
w.add_(1)
if n % 3 == 0:
    sync()

# %%
g.verify()
assert average.cpu().tolist() == [7] * 4
