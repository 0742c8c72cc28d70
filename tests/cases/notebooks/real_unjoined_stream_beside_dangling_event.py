"""a real unjoined stream beside a dangling event node is named, and its clone is released"""

import ctypes

import torch
from cuda.bindings import driver as cu

import cudagraph_inspector as cgi
from cases.notebooks.helpers import names, said, wait_for
from support import driver

side = driver.side_stream()
x = torch.randn(8, 16).cuda()
released, side, event = [], torch.cuda.Stream(), cu.cuEventCreate(2)[1]
destructor = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(released.append)
with cgi.watch() as watch:
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            _, held = cu.cuUserObjectCreate(1, cu.CUhostFn(ctypes.cast(destructor, ctypes.c_void_p).value), 1, 1)
            handle = cu.cuStreamGetCaptureInfo(torch.cuda.current_stream().cuda_stream)[3]
            cu.cuGraphRetainUserObject(handle, held, 1, 1)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                x.add_(1)
            cu.cuGraphAddEventRecordNode(handle, None, 0, event)
    except RuntimeError:
        pass
wait_for(lambda: released)
names(said(watch), "unjoined-stream")
assert released and [len(each.nodes) for each in watch.findings] == [1]
