"""pageable-copy: Pinned memory"""

import torch
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cases.remedies.helpers import first
from cudagraph_inspector.examples.toy import Array, check

a = Array(256, 1.0)
host = torch.full((256,), 5.0, pin_memory=not BAD)

# %%
# %%cudagraph g --quiet --replay
check(cuda.cuMemcpyHtoDAsync(a.address, host.data_ptr(), 1024, cgi.stream()))

# %%
right = first(a) == 5
