"""what a watched graph retains is released when the graph is"""

import ctypes

import torch
from cuda.bindings import driver as cu

import cudagraph_inspector as cgi
from cases.notebooks.helpers import wait_for

x = torch.randn(8, 16).cuda()
released = []
destructor = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(released.append)
with cgi.watch():
    for count, end in enumerate(["graph.reset()", "del graph"], 1):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            _, held = cu.cuUserObjectCreate(1, cu.CUhostFn(ctypes.cast(destructor, ctypes.c_void_p).value), 1, 1)
            cu.cuGraphRetainUserObject(cu.cuStreamGetCaptureInfo(torch.cuda.current_stream().cuda_stream)[3], held, 1, 1)
            x.add_(1)
        graph.replay(), torch.cuda.synchronize()
        exec(end)
        wait_for(lambda: len(released) == count)
        assert len(released) == count, end
