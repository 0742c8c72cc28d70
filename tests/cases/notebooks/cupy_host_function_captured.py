"""a CuPy host function is captured"""

import cupy as cp

calls = []

# %%
# %%cudagraph g --quiet
cp.cuda.get_current_stream().launch_host_func(calls.append, 1)

# %%
g.replay(2)
assert calls == [1, 1]
