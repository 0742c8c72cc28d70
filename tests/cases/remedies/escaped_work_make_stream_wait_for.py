"""escaped-work: make its stream wait for that first"""

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array
from support import driver

side = driver.side_stream()
a = Array(256, 1.0)
b = Array(256, 0.0)


# %%
# %%cudagraph g --quiet
a.zero()
if not BAD:
    toy.wait(side, cgi.stream())
b.fill(3.0, side)
if not BAD:
    toy.wait(cgi.stream(), side)

# %%
b.zero(), g.replay()
right = first(b) == 3
