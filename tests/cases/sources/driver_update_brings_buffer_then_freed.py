"""driver: an update brings a buffer that is then freed"""

from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, filled, launch, read, stream
from cudagraph_inspector.examples.toy import check

old, new, target = filled(1), filled(2), filled(0)
check(cu.cuStreamBeginCapture(stream, GLOBAL))
check(cu.cuMemcpyDtoDAsync(target, old, 64, stream))
executable = check(cu.cuGraphInstantiate(check(cu.cuStreamEndCapture(stream)), 0))
check(cu.cuStreamBeginCapture(stream, GLOBAL))
check(cu.cuMemcpyDtoDAsync(target, new, 64, stream))  # <- freed-buffer `new`
check(cu.cuGraphExecUpdate(executable, check(cu.cuStreamEndCapture(stream))))
check(cu.cuMemFree(new if BAD else old))
launch(executable)
right = not BAD and read(target) == 2
