"""driver: pointers are swapped an odd number of times"""

from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, filled, launch, read, stream
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check

now, later = filled(1), filled(0)
check(cu.cuStreamBeginCapture(stream, GLOBAL))
for _ in range(3 if BAD else 2):
    toy.launch("scale", later, now, 2.0, 16, stream=stream)
    now, later = later, now  # <- not-replayed `now`
executable = check(cu.cuGraphInstantiate(check(cu.cuStreamEndCapture(stream)), 0))
launch(executable), launch(executable)
right = read(now) == (64 if BAD else 16)
