"""Helpers for the scripts that use cuda.bindings, cuda.core and Warp."""

import numpy as np
from cuda.bindings import driver as cu

from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check
from support import driver

stream = driver.side_stream()
GLOBAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


def read(pointer):
    check(cu.cuCtxSynchronize())
    check(cu.cuMemcpyDtoH(host := np.zeros(1, np.float32), pointer, 4))
    return host[0]


def filled(value):
    toy.launch("fill", pointer := check(cu.cuMemAlloc(64)), float(value), 16, stream=0)
    check(cu.cuCtxSynchronize())
    return pointer


def launch(executable):
    check(cu.cuGraphLaunch(executable, stream))
    check(cu.cuStreamSynchronize(stream))
