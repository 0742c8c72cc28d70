"""kept-alive: Keep it for as long as the graph"""

from cases.remedies.helpers import first
from cudagraph_inspector.examples.toy import Array

a = Array(256, 1.0)


# %%
# %%cudagraph g --quiet
a.zero()

# %%
if BAD:
    del a
g.replay()
right = BAD or first(a) == 0
