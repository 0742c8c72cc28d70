"""what a watched graph retains is released by a reset after the watch"""

import ctypes

import torch
from cuda.bindings import driver as cu

import cudagraph_inspector as cgi
from cases.notebooks.helpers import wait_for

x = torch.randn(8, 16).cuda()
released, graph = [], torch.cuda.CUDAGraph()
destructor = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(released.append)
with cgi.watch() as watch, torch.cuda.graph(graph):
    _, held = cu.cuUserObjectCreate(1, cu.CUhostFn(ctypes.cast(destructor, ctypes.c_void_p).value), 1, 1)
    cu.cuGraphRetainUserObject(cu.cuStreamGetCaptureInfo(torch.cuda.current_stream().cuda_stream)[3], held, 1, 1)
    x.add_(1)
watch.graphs[0].replay(), watch.graphs[0].step()
graph.reset()
wait_for(lambda: released)
assert released and watch.graphs[0].closed
