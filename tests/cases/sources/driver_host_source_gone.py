"""driver: the host source is gone"""

import numpy as np
from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, filled, launch, stream
from cudagraph_inspector.examples.toy import check

target, values = filled(0), np.ones(16, np.float32)
check(cu.cuStreamBeginCapture(stream, GLOBAL))
check(cu.cuMemcpyHtoDAsync(target, values, 64, stream))  # <- host-buffer-gone `values`
executable = check(cu.cuGraphInstantiate(check(cu.cuStreamEndCapture(stream)), 0))
if BAD:
    del values
launch(executable)
right = not BAD
