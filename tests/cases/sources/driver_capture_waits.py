"""driver: the capture waits"""

from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, filled, stream
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check

target = filled(0)
check(cu.cuStreamBeginCapture(stream, GLOBAL))
toy.launch("fill", target, 1.0, 16, stream=stream)
if BAD:
    cu.cuStreamSynchronize(stream)  # <- capture-invalidated
right = not cu.cuStreamEndCapture(stream)[0]
