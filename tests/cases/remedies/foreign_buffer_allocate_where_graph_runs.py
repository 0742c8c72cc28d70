"""foreign-buffer: Allocate it where the graph runs"""

from cuda.bindings import driver as cuda

from cases.remedies.helpers import first
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import driver

b = Array(256, 0.0)
with driver.new_context():
    far = check(cuda.cuMemAlloc(1024))
p = far if BAD else b

# %%
# %%cudagraph g --quiet --replay
toy.launch("fill", p, 5.0, 256)

# %%
right = first(b) == 5
