"""The cuLibrary and cuKernel functions, through which cuda.core loads code. They map onto modules and functions."""

from collections.abc import Callable

from .. import contexts
from ..entry_points import Int, Out, OutInt, entry
from ..modules import Function, Module
from . import device, launch


def _in_some_context(load: Callable[[], None]) -> None:
    """Call `load` with some context current. A library belongs to no context, so the caller need not have one."""
    device.cuCtxPushCurrent(contexts.current_or_none() or contexts.primary(0))
    try:
        load()
    finally:
        device.cuCtxPopCurrent(Out(0))


entry("cuLibraryLoadData", around=_in_some_context)(launch.cuModuleLoadData)
entry("cuLibraryLoadFromFile", around=_in_some_context)(launch.cuModuleLoad)
entry("cuLibraryUnload")(launch.cuModuleUnload)
entry("cuLibraryGetKernel")(launch.cuModuleGetFunction)
entry("cuKernelGetName")(launch.cuFuncGetName)
entry("cuKernelGetParamInfo")(launch.cuFuncGetParamInfo)
entry("cuKernelSetAttribute")(device.tuning_makes_no_difference)


@entry()
def cuLibraryGetModule(out: Out, library: Module) -> None:
    out.set(library.handle)


@entry()
def cuKernelGetFunction(out: Out, kernel: Function) -> None:
    out.set(kernel.handle)


@entry()
def cuKernelGetAttribute(out: OutInt, attribute: Int, kernel: Function) -> None:
    launch.cuFuncGetAttribute(out, attribute, kernel)
