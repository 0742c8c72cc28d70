"""driver: a clone is instantiated"""

from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, filled, launch, stream
from cudagraph_inspector.examples.toy import check

source, target = filled(1), filled(0)
check(cu.cuStreamBeginCapture(stream, GLOBAL))
check(cu.cuMemcpyDtoDAsync(target, source, 64, stream))  # <- freed-buffer `source`
clone = check(cu.cuGraphClone(graph := check(cu.cuStreamEndCapture(stream))))
check(cu.cuGraphDestroy(graph))
executable = check(cu.cuGraphInstantiate(clone, 0))
if BAD:
    check(cu.cuMemFree(source))
launch(executable)
right = not BAD
