"""containers of every kind survive Verify"""

import collections
import dataclasses

import torch

x = torch.randn(8, 16).cuda()


@dataclasses.dataclass(slots=True)
class Progress:
    step: int = 0


stats, seen, progress = collections.Counter(steps=10, skipped=2), {0}, Progress()

# %%
# %%cudagraph g --quiet
stats["steps"] += 1
seen.add(len(seen))
progress.step += 1
y = x * 2

# %%
g.verify()
assert (stats, seen, progress.step) == ({"steps": 11, "skipped": 2}, {0, 1}, 1)
