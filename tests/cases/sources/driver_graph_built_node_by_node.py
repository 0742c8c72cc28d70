"""driver: a graph built node by node uses a freed buffer"""

from cuda.bindings import driver as cu

from cases.sources.helpers import launch
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import plans


def add_scale(graph, out, given):
    params = plans.kernel_params(toy._module(), "scale", out, given, 2.0)
    return check(cu.cuGraphAddKernelNode(graph, None, 0, params))  # <- freed-buffer `weights`


def instantiate(graph):
    return check(cu.cuGraphInstantiate(graph, 0))


def main():
    weights, out = Array(16, 1.0), Array(16, 0.0)
    add_scale(graph := check(cu.cuGraphCreate(0)), out, weights)
    executable = instantiate(graph)
    if BAD:
        del weights
    launch(executable)


main()
right = not BAD
