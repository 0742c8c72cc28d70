"""right: core: a definition keeps the buffers that it is given"""

import numpy as np
from cuda import core

from cases.sources.helpers import read
from cudagraph_inspector.examples import toy

(device := core.Device()).set_current()
on = device.create_stream()
kernels, one_block = core.ObjectCode.from_ptx(toy.ptx()), core.LaunchConfig(grid=1, block=16)
source, target, definition = device.allocate(64, stream=on), device.allocate(64, stream=on), core.graph.GraphDefinition()
definition.launch(one_block, kernels.get_kernel("fill"), source, np.float32(3), np.int32(16)).memcpy(target, source, 64)
graph = definition.instantiate()
source.close(on)
del definition, source
graph.launch(on)
right = read(target.handle) == 3
