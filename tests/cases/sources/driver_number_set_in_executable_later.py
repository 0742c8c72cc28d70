"""driver: a number is set in the executable, and later only in Python"""

from cuda.bindings import driver as cu

from cases.sources.helpers import launch, stream
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import plans

source, out, gain = Array(16, 1.0), Array(16, 0.0), 2.0
check(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
toy.scale(source, gain, out, stream)  # <- frozen-value is 4.0 now
graph = check(cu.cuStreamEndCapture(stream))
executable, ((node,), _) = check(cu.cuGraphInstantiate(graph, 0)), check(cu.cuGraphGetNodes(graph, 1))
for gain in (3.0, 4.0):
    if gain == 3 or not BAD:
        params = plans.kernel_params(toy._module(), "scale", out, source, gain)
        check(cu.cuGraphExecKernelNodeSetParams(executable, node, params))
    launch(executable)
right = out.numpy()[0] == 4
