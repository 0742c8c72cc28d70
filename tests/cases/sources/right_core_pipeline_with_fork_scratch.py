"""right: core: a pipeline with a fork, scratch memory, a branch and an update"""

import numpy as np
from cuda import core

from cases.sources.helpers import read
from cudagraph_inspector.examples import toy

(device := core.Device()).set_current()
on = device.create_stream()
kernels, one_block = core.ObjectCode.from_ptx(toy.ptx()), core.LaunchConfig(grid=1, block=16)
fill, scale, add = map(kernels.get_kernel, ("fill", "scale", "add"))
staging, n = core.LegacyPinnedMemoryResource().allocate(64), np.int32(16)
host = np.from_dlpack(staging).view(np.float32)
given, left, total = (device.allocate(64, stream=on) for _ in range(3))


def pipeline(factor):
    builder = device.create_graph_builder().begin_building()
    given.copy_from(staging, stream=builder)
    first, second = builder.split(2)
    core.launch(first, one_block, scale, left, given, np.float32(factor), n)
    core.launch(second, one_block, fill, total, np.float32(1), n)
    core.graph.GraphBuilder.join(first, second)
    body = builder.if_then(builder.create_condition(default_value=1)).begin_building()
    core.launch(body, one_block, add, total, total, left, n)
    body.end_building()
    staging.copy_from(total, stream=builder)
    return builder.end_building()


on.sync()
graph, results = pipeline(2).complete(), []
for factor in (2, 3):
    graph.update(pipeline(factor))
    host[:] = 5
    graph.launch(on)
    on.sync()
    results.append(host[0])
builder = device.create_graph_builder().begin_building()
scratch = core.GraphMemoryResource(device).allocate(64, stream=builder)
scratch.copy_from(total, stream=builder)
left.copy_from(scratch, stream=builder)
scratch.close(builder)
builder.end_building().complete().launch(on)
right = results == [11, 16] and read(left.handle) == 16
