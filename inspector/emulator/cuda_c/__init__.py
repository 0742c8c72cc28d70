"""Run CUDA C on the host. NVRTC has compiled it to PTX, which is translated to C and built by the host's compiler.

Templates, headers and the maths library are thus NVIDIA's own work, and every access to memory is in sight, so that
each can be checked.
"""

import ctypes

from .. import cubins, modules
from ..abi import Code
from ..computations import Missing
from ..contexts import Context
from ..handles import Failure, require
from . import nvrtc, ptx
from .launches import PtxKernel
from .variables import Variables


def load(context: Context, image: int) -> modules.Module:
    """`image` is the address of PTX, or of a cubin."""
    start = ctypes.string_at(image)
    if not start.startswith(b"\x7fELF"):
        require(b".version" in start or b".entry" in start, Code.INVALID_IMAGE)
        return _PtxModule(context, start.decode(errors="replace"), {})
    cubin = cubins.cubin_at(image)
    layouts = cubins.layouts_in_cubin(cubin)
    if text := nvrtc.ptx_of(cubin):
        return _PtxModule(context, text, layouts)
    module = modules.Module(context)
    for name, layout in layouts.items():
        missing = Missing(name, "it is machine code that NVRTC was not seen to make; load its PTX instead")
        modules.Function(module, name, layout).computation = missing
    return module


class _PtxModule(modules.Module):
    def __init__(self, context: Context, text: str, layouts: cubins.Layouts) -> None:
        try:
            parsed = ptx.Module(text)
        except ptx.Unsupported:
            raise Failure(Code.INVALID_PTX) from None
        super().__init__(context)
        self._variables = Variables(parsed)
        for name, function in parsed.functions.items():
            if function.is_kernel:
                layout = layouts.get(name) or _layout(function)
                modules.Function(self, name, layout).computation = PtxKernel(function, self._variables)

    def find_variable(self, name: str, context: Context) -> tuple[int, int]:
        variable = self._variables.module.variable(name)
        if not variable or variable.space == "shared":
            raise Failure(Code.NOT_FOUND)
        return self._variables.address_of(variable, context), variable.nbytes

    def destroy(self) -> None:
        self._variables.free()
        super().destroy()


def _layout(function: ptx.Function) -> list[modules.Parameter]:
    return [
        modules.Parameter(offset, parameter.nbytes, "bytes" if parameter.is_array else parameter.type[0])
        for offset, parameter in zip(ptx.offsets_of(function.parameters), function.parameters, strict=False)
    ]
