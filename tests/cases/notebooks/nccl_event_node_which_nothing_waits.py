"""NCCL's event node, which nothing waits for, is no unjoined stream"""

import torch
from cuda.bindings import driver as cu

import cudagraph_inspector as cgi
from cases.notebooks.helpers import said

x = torch.randn(8, 16).cuda()


def ok(result):
    assert not result[0], result[0]
    return result[1] if len(result) == 2 else result[1:]


own, between_graphs, fork = ok(cu.cuStreamCreate(1)), ok(cu.cuEventCreate(2)), ok(cu.cuEventCreate(2))
ok(cu.cuEventRecord(between_graphs, own))


def collective():
    stream = torch.cuda.current_stream().cuda_stream
    ok(cu.cuEventRecord(fork, stream)), ok(cu.cuStreamWaitEvent(own, fork, 0))
    ok(cu.cuStreamUpdateCaptureDependencies(own, None, None, 0, 1)), ok(cu.cuStreamWaitEvent(own, between_graphs, 1))
    ok(cu.cuEventRecord(fork, own)), ok(cu.cuStreamWaitEvent(stream, fork, 0))
    x.mul_(2)
    _, _, graph, last, *_ = ok(cu.cuStreamGetCaptureInfo(stream))
    record = ok(cu.cuGraphAddEventRecordNode(graph, last, len(last), between_graphs))
    ok(cu.cuStreamUpdateCaptureDependencies(own, [record], None, 1, 1))


with cgi.watch() as watch:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        collective()
        y = x + 1
    graph.replay()
assert len(watch.graphs) == 1 and not said(watch), said(watch)
