"""core: a pinned source is dropped"""

import contextlib

from cuda import core

import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy

(device := core.Device()).set_current()
on = device.create_stream()
kernels, one_block = core.ObjectCode.from_ptx(toy.ptx()), core.LaunchConfig(grid=1, block=16)
target, staging = device.allocate(64, stream=on), core.LegacyPinnedMemoryResource().allocate(64)
builder = on.create_graph_builder().begin_building()
target.copy_from(staging, stream=builder)  # <- host-buffer-gone `staging`
graph = builder.end_building().complete()
if BAD:
    staging.close()
# Launching this would crash the process.
with cgi.watch(halt=True), contextlib.suppress(cgi.ReplayError):
    graph.launch(on)
    on.sync()
right = not BAD
