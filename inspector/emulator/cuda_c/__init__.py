"""Run CUDA C on the host, by translating NVRTC's PTX to C. Start with `launches.py`, then `translation.py`.

Templates, headers and the maths library are therefore NVIDIA's own, and every memory access is explicit and can be
checked. Races inside a kernel are not detected: the threads always run in the same order, which may not be a GPU's.
"""

import ctypes

from .. import cubins, modules
from ..abi import Code
from ..computations import NoStandIn
from ..contexts import Context
from ..handles import CallError, require
from . import nvrtc, ptx
from .launches import PtxKernel
from .variables import ModuleVariables


def load(context: Context, image: int) -> modules.Module:
    """Load a module from the PTX or the cubin at the address `image`."""
    start = ctypes.string_at(image)
    if not start.startswith(b"\x7fELF"):
        require(b".version" in start or b".entry" in start, Code.INVALID_IMAGE)
        return _TranslatedModule(context, start.decode(errors="replace"), {})
    cubin = cubins.cubin_at(image)
    layouts = cubins.layouts_in_cubin(cubin)
    if text := nvrtc.ptx_of(cubin):
        return _TranslatedModule(context, text, layouts)
    module = modules.Module(context)
    for name, layout in layouts.items():
        missing = NoStandIn(name, "it is machine code that NVRTC was not seen to make; load its PTX instead")
        modules.Function(module, name, layout).computation = missing
    return module


class _TranslatedModule(modules.Module):
    def __init__(self, context: Context, text: str, layouts: cubins.Layouts) -> None:
        try:
            parsed = ptx.PtxModule(text)
        except ptx.Unsupported:
            raise CallError(Code.INVALID_PTX) from None
        super().__init__(context)
        self._variables = ModuleVariables(parsed)
        for name, function in parsed.functions.items():
            if function.is_kernel:
                layout = layouts.get(name) or _layout(function)
                modules.Function(self, name, layout).computation = PtxKernel(function, self._variables)

    def find_variable(self, name: str, context: Context) -> tuple[int, int]:
        variable = self._variables.module.variable(name)
        if not variable or variable.space == "shared":
            raise CallError(Code.NOT_FOUND)
        return self._variables.address_of(variable, context), variable.nbytes

    def destroy(self) -> None:
        self._variables.free()
        super().destroy()


def _layout(function: ptx.PtxFunction) -> list[modules.Parameter]:
    return [
        modules.Parameter(offset, parameter.nbytes, "bytes" if parameter.is_array else parameter.type[0])
        for offset, parameter in zip(ptx.offsets_of(function.parameters), function.parameters, strict=False)
    ]
