"""runtime: a graph built node by node is launched through the driver"""

from cuda.bindings.runtime import cudaGraphAddMemcpyNode1D, cudaGraphCreate, cudaGraphInstantiate, cudaMemcpyKind

from cases.sources.helpers import filled, launch, read
from cudagraph_inspector.examples.toy import check

source, target, graph = filled(3), filled(0), check(cudaGraphCreate(0))
check(cudaGraphAddMemcpyNode1D(graph, None, 0, int(target), int(source), 64, cudaMemcpyKind(3)))  # <- rebound-variable `source`
executable = check(cudaGraphInstantiate(graph, 0))
if BAD:
    source = filled(4)
launch(executable)
right = read(target) == read(source)
