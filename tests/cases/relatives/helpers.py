"""Helpers for the relatives of the silent faults."""

import torch


def graphed(function, **options):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), **options):
        return graph, function()


def warmed(function):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function()
    torch.cuda.current_stream().wait_stream(side)
