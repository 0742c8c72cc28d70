"""driver: the buffer that a node was changed to is freed"""

from cuda.bindings import driver as cu

from cases.sources.helpers import launch, stream
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import plans

old, new, out = Array(16, 1.0), Array(16, 2.0), Array(16, 0.0)
check(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
toy.scale(old, 2.0, out, stream)  # <- freed-buffer `new`
graph = check(cu.cuStreamEndCapture(stream))
executable, ((node,), _) = check(cu.cuGraphInstantiate(graph, 0)), check(cu.cuGraphGetNodes(graph, 1))
check(cu.cuGraphExecKernelNodeSetParams(executable, node, plans.kernel_params(toy._module(), "scale", out, new, 2.0)))
launch(executable)
if BAD:
    del new
    other = Array(16, 5.0)
launch(executable)
right = not BAD
