"""unordered-access: Make one stream wait for the other"""

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array
from support import driver

side = driver.side_stream()
a = Array(256, 1.0)
b = Array(256, 0.0)


# %%
# %%cudagraph g --quiet --replay
toy.wait(side, cgi.stream())
a.zero(side)
if not BAD:
    toy.wait(cgi.stream(), side)
b.copy_(a)
toy.wait(cgi.stream(), side)

# %%
right = first(b) == 0
