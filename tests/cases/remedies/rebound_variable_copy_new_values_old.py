"""rebound-variable: copy the new values to the old address"""

from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples.toy import Array, check

a = Array(256, 1.0)
b = Array(256, 0.0)
p, new = a.address, Array(256, 5.0)

# %%
# %%cudagraph g --quiet
check(cuda.cuMemcpyAsync(b.address, p, 1024, cgi.stream()))

# %%
if BAD:
    p = new.address
else:
    check(cuda.cuMemcpyAsync(p, new.address, 1024, 0))
g.replay()
right = first(b) == 5
