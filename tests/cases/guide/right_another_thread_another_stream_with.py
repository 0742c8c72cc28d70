"""right: another thread and another stream, with waits"""

import threading

import torch
from torch.cuda import CUDAGraph, Stream, graph, stream

from cases.guide.helpers import number

g = CUDAGraph()
x = number(2)
with graph(g):
    y = x * 2
side, done = Stream(), torch.cuda.Event()


def serve():
    side.wait_stream(torch.cuda.default_stream())
    with stream(side):
        g.replay()
        done.record()


x.fill_(4)
thread = threading.Thread(target=serve)
thread.start()
thread.join()
while not done.query():
    pass
right = y.item() == 8
