"""use-after-free: on a stream that has waited"""

from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import driver

side = driver.side_stream()
b = Array(256, 0.0)


# %%
# %%cudagraph g --quiet
t = check(cuda.cuMemAllocAsync(1024, cgi.stream()))
toy.wait(side, cgi.stream())
toy.launch("fill", t, 5.0, 256, stream=side)
check(cuda.cuMemcpyAsync(b.address, t, 1024, side))
if not BAD:
    toy.wait(cgi.stream(), side)
check(cuda.cuMemFreeAsync(t, cgi.stream()))
toy.wait(cgi.stream(), side)

# %%
right = not BAD and g.replay() and first(b) == 5
