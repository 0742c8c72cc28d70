"""Small programs that several tests watch, and a way to run them."""

import os
import subprocess
import sys

from support import settings

EMULATE = [] if settings.on_gpu else ["--emulate"]
RIGHT = """
import atexit, os, torch
x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x * 2
def rebind_and_replay(old=x):
    global x
    x = x * 7
    graph.replay()
graph.replay()
"""


def graphed(torch, function, **options):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), **options):
        output = function()
    return graph, output


def python(*arguments, cwd, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=200, check=False
    )
