"""core: a definition is given a bare address"""

from cuda import core
from cuda.bindings import driver as cu

from cases.sources.helpers import filled
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check

(device := core.Device()).set_current()
on = device.create_stream()
kernels, one_block = core.ObjectCode.from_ptx(toy.ptx()), core.LaunchConfig(grid=1, block=16)
source, target, definition = filled(3), device.allocate(64, stream=on), core.graph.GraphDefinition()
definition.empty().memcpy(target, int(source), 64)  # <- freed-buffer `source`
graph = definition.instantiate()
if BAD:
    check(cu.cuMemFree(source))
graph.launch(on)
right = not BAD
