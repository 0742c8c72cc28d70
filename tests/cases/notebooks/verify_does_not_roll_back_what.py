"""Verify does not roll back what others write meanwhile"""

import signal
import subprocess
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import cudagraph_inspector as cgi

x = torch.randn(8, 16).cuda()
job = types.SimpleNamespace(x=x, data=np.memmap("counts.bin", np.int64, "w+", shape=(4,)), results=[], stop=False)


def step():
    time.sleep(0.1)
    return job.x * 2


graph = cgi.capture(step)
writer = subprocess.Popen(
    [
        sys.executable,
        "-S",
        "-c",
        "import mmap, time\nf = open('counts.bin', 'r+b'); m = mmap.mmap(f.fileno(), 0)\nfor _ in range(200): m[0] += 1; time.sleep(0.01)",
    ]
)
while not job.data[0]:
    time.sleep(0.01)
pool = ThreadPoolExecutor(1)
for n in range(20):
    pool.submit(time.sleep, 0.1), pool.submit(job.results.append, n)
signal.signal(signal.SIGALRM, lambda *_: setattr(job, "stop", True)), signal.setitimer(signal.ITIMER_REAL, 0.3)
graph.verify(), writer.wait(), pool.shutdown()
assert (job.data[0], len(job.results), job.stop) == (200, 20, True), (job.data[0], len(job.results), job.stop)
