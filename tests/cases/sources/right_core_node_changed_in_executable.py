"""right: core: a node is changed in the executable, and its old buffer closed"""

import numpy as np
from cuda import core

from cases.sources.helpers import read
from cudagraph_inspector.examples import toy

(device := core.Device()).set_current()
on = device.create_stream()
kernels, one_block = core.ObjectCode.from_ptx(toy.ptx()), core.LaunchConfig(grid=1, block=16)
old, new = (device.allocate(64, stream=on) for _ in range(2))
builder = on.create_graph_builder().begin_building()
core.launch(builder, one_block, fill := kernels.get_kernel("fill"), old, np.float32(1), np.int32(16))
graph, (node,) = builder.end_building().complete(), builder.graph_definition.nodes()
graph[node].update(config=one_block, kernel=fill, args=(new, np.float32(2), np.int32(16)))
old.close(on)
graph.launch(on)
right = read(new.handle) == 2
