"""driver: the module is unloaded"""

from cuda.bindings import driver as cu

from cases.sources.helpers import GLOBAL, filled, launch, stream
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check

target, module = filled(0), check(cu.cuModuleLoadData(toy.ptx()))
check(cu.cuStreamBeginCapture(stream, GLOBAL))
toy.launch("fill", target, 1.0, 16, stream=stream, module=module)  # <- code-unloaded fill
executable = check(cu.cuGraphInstantiate(check(cu.cuStreamEndCapture(stream)), 0))
if BAD:
    check(cu.cuModuleUnload(module))
launch(executable)
right = not BAD
