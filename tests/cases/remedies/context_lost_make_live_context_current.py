"""context-lost: Make a live context current"""

from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples.toy import Array, check
from support import driver

a = Array(256, 1.0)
with driver.new_context() as context:
    p = check(cuda.cuMemAlloc(1024))
    g = cgi.capture(lambda: cuda.cuMemsetD8Async(p, 0, 1024, cgi.stream()))
check(cuda.cuCtxDestroy(context))
if not BAD:
    g = cgi.capture(a.zero)

# %%
g.replay()
right = first(a) == 0
