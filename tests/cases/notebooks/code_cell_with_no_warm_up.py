"""the code of a cell with no warm-up has one"""

import torch

x = torch.randn(8, 16).cuda()
w = torch.randn(16, 4).cuda()

# %%
# %%cudagraph g --quiet
y = x @ w

# %%
import threading

variables = {"x": x, "w": w}
# A new thread has no cuBLAS handle yet.
(thread := threading.Thread(target=exec, args=(g.to_code(), variables))).start()
thread.join()
variables["g"].replay()
assert "range(1)" in g.to_code() and torch.allclose(variables["y"], x @ w)
