"""overwrites-variable: Keep the capture's temporaries in variables"""

from cases.remedies.helpers import first
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array
from support import driver

a = Array(256, 1.0)
b = Array(256, 0.0)
pool = driver.Pool()

# %%
# %%cudagraph g --quiet
kept = pool.empty()
b.copy_(toy.scale(a, 2.0, out=kept))
if BAD:
    del kept

# %%
(backup := pool.empty()).fill(7.0)
g.replay()
right = (first(b), first(backup)) == (2, 7)
