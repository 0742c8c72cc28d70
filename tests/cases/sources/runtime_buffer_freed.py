"""runtime: a buffer is freed"""

from cuda.bindings import runtime as rt

from cases.sources.helpers import stream
from cudagraph_inspector.examples.toy import check

source, target = check(rt.cudaMalloc(64)), check(rt.cudaMalloc(64))
check(rt.cudaStreamBeginCapture(stream, rt.cudaStreamCaptureMode.cudaStreamCaptureModeGlobal))
check(rt.cudaMemcpyAsync(target, source, 64, rt.cudaMemcpyKind.cudaMemcpyDeviceToDevice, stream))  # <- freed-buffer `source`
executable = check(rt.cudaGraphInstantiate(check(rt.cudaStreamEndCapture(stream)), flags=0))
if BAD:
    check(rt.cudaFree(source))
check(rt.cudaGraphLaunch(stream=stream, graphExec=executable))
right = not BAD
