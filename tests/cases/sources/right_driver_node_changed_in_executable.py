"""right: driver: a node is changed in the executable, and its old buffer freed"""

from cuda.bindings import driver as cu

from cases.sources.helpers import launch
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import driver, plans

old, new, out = Array(16, 1.0), Array(16, 2.0), Array(16, 0.0)
graph = driver.raw_capture(lambda on: toy.scale(old, 2.0, out, on))  # noqa: F821
executable, ((node,), _) = check(cu.cuGraphInstantiate(graph, 0)), check(cu.cuGraphGetNodes(graph, 1))
check(cu.cuGraphExecKernelNodeSetParams(executable, node, plans.kernel_params(toy._module(), "scale", out, new, 2.0)))
del old
launch(executable)
right = out.numpy()[0] == 4
