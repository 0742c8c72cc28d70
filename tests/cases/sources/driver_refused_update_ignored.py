"""driver: a refused update is ignored"""

from cuda.bindings import driver as cu

from cases.sources.helpers import filled, launch, read, stream
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check
from support import driver

target = filled(0)


def doubling(times):
    return driver.raw_capture(lambda on: [toy.launch("scale", target, target, 2.0, 16, stream=on) for _ in range(times)])


executable = check(cu.cuGraphInstantiate(doubling(1), 0))
toy.launch("fill", target, 1.0, 16, stream=stream)
error, _ = cu.cuGraphExecUpdate(executable, longer := doubling(2))  # <- update-refused TOPOLOGY_CHANGED
if error and not BAD:
    check(cu.cuGraphExecDestroy(executable))
    executable = check(cu.cuGraphInstantiate(longer, 0))
launch(executable)
right = read(target) == 4
