"""right: the capture's streams and event are locals of a function that has returned"""

import torch


def capture(x):
    stream, side, done = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.Event()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            doubled = x * 2
            done.record()
        done.wait()
        y = doubled + 1
    return graph, y


x = torch.ones(2).cuda()
graph, y = capture(x)
graph.replay()
print(y.tolist())
