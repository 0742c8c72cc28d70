"""driver: a pointer goes back to its pool"""

from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, filled, launch, stream
from cudagraph_inspector.examples.toy import check

source, target = check(cu.cuMemAllocAsync(64, stream)), filled(0)
check(cu.cuStreamBeginCapture(stream, GLOBAL))
check(cu.cuMemcpyDtoDAsync(target, source, 64, stream))  # <- freed-buffer `source`
executable = check(cu.cuGraphInstantiate(graph := check(cu.cuStreamEndCapture(stream)), 0))
check(cu.cuGraphDestroy(graph))
if BAD:
    check(cu.cuMemFreeAsync(source, stream))
launch(executable)
right = not BAD
