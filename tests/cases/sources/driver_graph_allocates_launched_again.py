"""driver: a graph that allocates is launched again"""

from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, filled, launch, read, stream
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check

kept, target = [], filled(0)


def allocate(on):
    kept.append(check(cu.cuMemAllocAsync(64, on)))
    toy.launch("fill", kept[0], 2.0, 16, stream=on)


check(cu.cuStreamBeginCapture(stream, GLOBAL))
allocate(stream)  # <- unfreed-allocation
allocating = check(cu.cuGraphInstantiate(check(cu.cuStreamEndCapture(stream)), 0))
check(cu.cuStreamBeginCapture(stream, GLOBAL))
check(cu.cuMemcpyDtoDAsync(target, kept[0], 64, stream))
if not BAD:
    check(cu.cuMemFreeAsync(kept[0], stream))
using = check(cu.cuGraphInstantiate(check(cu.cuStreamEndCapture(stream)), 0))
launch(allocating), launch(using)
right = not cu.cuGraphLaunch(allocating, stream)[0] and read(target) == 2
