"""driver: a pointer is rebound"""

from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, filled, launch, read, stream
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check

source, target = filled(1), filled(0)
check(cu.cuStreamBeginCapture(stream, GLOBAL))
toy.launch("scale", target, source, 2.0, 16, stream=stream)  # <- rebound-variable `source`
executable = check(cu.cuGraphInstantiate(check(cu.cuStreamEndCapture(stream)), 0))
if BAD:
    source = filled(5)
else:
    toy.launch("fill", source, 5.0, 16, stream=stream)
launch(executable)
right = read(target) == 10
