"""host-buffer-gone: Allocate it once"""

import numpy as np

from cases.remedies.helpers import first
from cudagraph_inspector.examples.toy import Array

a = Array(256, 1.0)
host = np.ones(256, "f4")

# %%
# %%cudagraph g --quiet
a.copy_(np.ones(256, "f4") if BAD else host)

# %%
host[:] = 5
right = not BAD and g.replay() and first(a) == 5
