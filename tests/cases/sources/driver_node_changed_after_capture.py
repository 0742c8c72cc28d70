"""driver: a node is changed after the capture"""

from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, launch, stream
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import plans

old, new, out = Array(16, 1.0), Array(16, 2.0), Array(16, 0.0)
check(cu.cuStreamBeginCapture(stream, GLOBAL))
toy.scale(old, 2.0, out, stream)  # <- freed-buffer `new`
(node,), _ = check(cu.cuGraphGetNodes(graph := check(cu.cuStreamEndCapture(stream)), 1))
check(cu.cuGraphKernelNodeSetParams(node, plans.kernel_params(toy._module(), "scale", out, new, 2.0)))
executable = check(cu.cuGraphInstantiate(graph, 0))
if BAD:
    del new
else:
    del old
launch(executable)
right = not BAD and out.numpy()[0] == 4
