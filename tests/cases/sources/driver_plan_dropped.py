"""driver: a plan is dropped"""

from cuda.bindings import driver as cu

from cases.sources.helpers import launch
from cudagraph_inspector.examples.toy import Array, check
from support import plans

a, out = Array(16, 1.0), Array(16, 0.0)
plan, graph = plans.TwinMatmul(a, a), check(cu.cuGraphCreate(0))
plan.populate(child := check(cu.cuGraphCreate(0)), a, a, 1.0, out)
check(cu.cuGraphAddChildGraphNode(graph, None, 0, child))  # <- code-unloaded scale
executable = check(cu.cuGraphInstantiate(graph, 0))
if BAD:
    del plan
launch(executable)
right = not BAD
