"""a capture does not kill a data loader"""

import time

import torch

from cases.notebooks.helpers import said


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, i):
        time.sleep(0.5 * (i > 0))
        return torch.ones(1 << (14 + i))


batches = iter(torch.utils.data.DataLoader(Slow(), num_workers=1, multiprocessing_context="fork", pin_memory=True, prefetch_factor=6))
batch = next(batches).cuda()

# %%
# %%cudagraph g --quiet
y = batch * 2
time.sleep(3)

# %%
assert len(list(batches)) == 5 and not said(g)
