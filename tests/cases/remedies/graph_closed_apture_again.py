"""graph-closed: apture it again"""

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples.toy import Array

a = Array(256, 1.0)
g = cgi.capture(a.zero)
g.close()
if not BAD:
    g = cgi.capture(a.zero)

# %%
g.replay()
right = first(a) == 0
