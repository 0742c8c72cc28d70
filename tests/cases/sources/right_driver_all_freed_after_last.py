"""right: driver: all is freed after the last launch"""

from cuda.bindings import driver as cu

from cases.sources.helpers import filled, launch, read
from cudagraph_inspector.examples.toy import check
from support import driver

source, target = filled(3), filled(0)
executable = check(cu.cuGraphInstantiate(driver.raw_capture(lambda on: cu.cuMemcpyDtoDAsync(target, source, 64, on)), 0))
launch(executable)
right = read(target) == 3
check(cu.cuMemFree(source)), check(cu.cuMemFree(target))
