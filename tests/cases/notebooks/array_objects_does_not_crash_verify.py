"""an array of objects does not crash Verify"""

import numpy as np
import torch

x = torch.randn(8, 16).cuda()
log = np.empty(2, dtype=object)
log[0], log[1] = [0] * 3, "a" * 50

# %%
# %%cudagraph g --quiet
log[0] = [v + 1 for v in log[0]]
log[1] = log[1] + "b"
y = x * 2

# %%
g.verify()
junk = [[7] * 3 for _ in range(100)]
assert log[0] == [1, 1, 1] and log[1] == "a" * 50 + "b"
