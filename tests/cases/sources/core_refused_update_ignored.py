"""core: a refused update is ignored"""

from cuda import core

from cudagraph_inspector.examples import toy

(device := core.Device()).set_current()
on = device.create_stream()
kernels, one_block = core.ObjectCode.from_ptx(toy.ptx()), core.LaunchConfig(grid=1, block=16)
target = device.allocate(64, stream=on)


def fills(times):
    builder = on.create_graph_builder().begin_building()
    for _ in range(times):
        target.fill(0, stream=builder)
    return builder.end_building()


graph, longer = fills(1).complete(), fills(2)
try:
    graph.update(longer)  # <- update-refused memset
except core.CUDAError:
    graph = graph if BAD else longer.complete()
graph.launch(on)
right = not BAD
