"""rebound-variable: as in u[...] = new"""

import cupy

u = cupy.ones(4)

# %%
# %%cudagraph g --quiet
v = u * 2

# %%
if BAD:
    u = cupy.full(4, 5.0)
else:
    typed(cupy.full(4, 5.0))
g.replay()
right = v[0] == 10
