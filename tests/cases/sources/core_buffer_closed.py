"""core: a buffer is closed"""

from cuda import core

from cudagraph_inspector.examples import toy

(device := core.Device()).set_current()
on = device.create_stream()
kernels, one_block = core.ObjectCode.from_ptx(toy.ptx()), core.LaunchConfig(grid=1, block=16)
source, target = (device.allocate(64, stream=on) for _ in range(2))
builder = on.create_graph_builder().begin_building()
target.copy_from(source, stream=builder)  # <- freed-buffer `source`
graph = builder.end_building().complete()
builder.close()
if BAD:
    source.close(on)
graph.launch(on)
right = not BAD
