"""code-unloaded: keep its owner for as long as the graph"""

from cases.remedies.helpers import first
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array
from support import driver

b = Array(256, 0.0)
module = driver.Module()

# %%
# %%cudagraph g --quiet --no-retain
toy.launch("fill", b, 5.0, 256, module=module.handle)

# %%
if BAD:
    del module
g.replay()
right = first(b) == 5
