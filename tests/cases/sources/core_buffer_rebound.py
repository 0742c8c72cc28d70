"""core: a buffer is rebound"""

import numpy as np
from cuda import core

from cases.sources.helpers import read
from cudagraph_inspector.examples import toy

(device := core.Device()).set_current()
on = device.create_stream()
kernels, one_block = core.ObjectCode.from_ptx(toy.ptx()), core.LaunchConfig(grid=1, block=16)
source, target = (device.allocate(64, stream=on) for _ in range(2))
kept = source
source.fill(0, stream=on)
builder = on.create_graph_builder().begin_building()
core.launch(builder, one_block, kernels.get_kernel("scale"), target, source, np.float32(2), np.int32(16))  # <- rebound-variable `source`
graph = builder.end_building().complete()
if BAD:
    source = device.allocate(64, stream=on)
core.launch(on, one_block, kernels.get_kernel("fill"), source, np.float32(4), np.int32(16))
graph.launch(on)
right = read(target.handle) == 8
