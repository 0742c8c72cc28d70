"""unfreed-allocation: Free it in the graph"""

from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check

b = Array(256, 0.0)


# %%
# %%cudagraph g --quiet
t = check(cuda.cuMemAllocAsync(1024, cgi.stream()))
toy.launch("fill", t, 5.0, 256)
check(cuda.cuMemcpyAsync(b.address, t, 1024, cgi.stream()))
if not BAD:
    check(cuda.cuMemFreeAsync(t, cgi.stream()))

# %%
right = not BAD and g.replay(2) and first(b) == 5
