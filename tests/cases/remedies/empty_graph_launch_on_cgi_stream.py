"""empty-graph: Launch on cgi.stream()"""

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples.toy import Array
from support import driver

side = driver.side_stream()
b = Array(256, 0.0)


# %%
# %%cudagraph g --quiet
b.fill(3.0, side if BAD else cgi.stream())

# %%
right = not BAD and g.replay() and first(b) == 3
