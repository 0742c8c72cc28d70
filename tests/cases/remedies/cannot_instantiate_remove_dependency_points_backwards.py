"""cannot-instantiate: Remove the dependency that points backwards"""

from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples.toy import Array, check
from support import driver

a = Array(256, 1.0)
b = Array(256, 0.0)
handle = driver.raw_capture(lambda stream: (a.zero(stream), b.fill(5.0, stream)))
nodes = check(cuda.cuGraphGetNodes(handle, 2))[0]
if BAD:
    driver.add_edge(handle, nodes[1], nodes[0])
g = cgi.adopt(handle)

# %%
g.replay()
right = first(b) == 5
