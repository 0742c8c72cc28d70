"""update-refused: Instantiate the new graph in its place"""

from cuda.bindings import driver as cuda

from cases.remedies.helpers import first
from cudagraph_inspector.examples.toy import Array, check
from support import driver

b = Array(256, 0.0)
step = check(cuda.cuGraphInstantiate(driver.raw_capture(b.zero), 0))
newer = driver.raw_capture(lambda stream: b.fill(5.0, stream))
if BAD:
    cuda.cuGraphExecUpdate(step, newer)
else:
    step = check(cuda.cuGraphInstantiate(newer, 0))
check(cuda.cuGraphLaunch(step, 0))
right = first(b) == 5
