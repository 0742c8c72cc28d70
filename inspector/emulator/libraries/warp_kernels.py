"""Warp on the emulated device. Each module is built for the CPU, and that code runs in place of its kernels."""

import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import Any

import wrapt
from warp._src import codegen, context, types

from ...errors import InspectorError
from .. import capture, hardware, work
from ..computations import Computation, Launch
from ..contexts import Context
from ..entry_points import OutInt, uninterrupted
from ..modules import Function, Module, Parameter
from . import on_host, warp_calls, warp_graphs, warp_utilities
from .warp_calls import functions, native, offer, release, stream_of

__all__ = ["install", "warp_graphs"]

_NEEDS_NO_DEVICE = ("wp_cuda_toolkit_version", "wp_cuda_compile_", "wp_is_cuda_")
_BLOCK_THREADS = 256


class _NativeLibrary:
    """Warp's own, with stand-ins for the functions that use CUDA. One that has none refuses."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.wp_get_error_string.restype = ctypes.c_char_p
        self.wp_get_error_string = lambda: warp_calls.last_error[0].encode() or library.wp_get_error_string()

    def __getattr__(self, name: str) -> Any:
        own = getattr(self._library, name)
        uses_device = ("_cuda_" in name or "_device" in name) and not name.startswith(_NEEDS_NO_DEVICE)
        found = functions.get(name) or warp_utilities.stand_in(name, self._library)
        setattr(self, name, found or (functools.partial(_refuse, name) if uses_device else own))
        return getattr(self, name)


def _refuse(name: str, *arguments: object) -> None:
    raise InspectorError(f"The emulated device lacks Warp's {name}. That part of the program needs a GPU.")


class _Kernel(Computation):
    """`entry` takes the launch's bounds, a struct of the arguments, and for a backward kernel one of their adjoints."""

    def __init__(self, name: str, on_cpu: Any, entry: Any, groups: list[list[type]]) -> None:
        super().__init__(name)
        # The module's code is unloaded with `on_cpu`.
        self._on_cpu, self._entry = on_cpu, entry
        self._layouts = [_layout(each) for each in groups]

    def run(self, launch: Launch) -> None:
        arguments, structs = iter(launch.arguments), []
        for layout in self._layouts:
            packed = bytearray(max((each.offset + each.size for each in layout), default=0) + 8)
            for parameter, data in zip(layout, arguments, strict=False):
                packed[parameter.offset : parameter.offset + parameter.size] = on_host.translated(data)
            structs.append(bytes(packed))
        on_host.call(self._entry, *structs, *[None] * (3 - len(structs)))


def _layout(kinds: list[Any]) -> list[Parameter]:
    parameters, offset = [], 0
    for kind in kinds:
        offset += -offset % ctypes.alignment(kind)
        parameters.append(Parameter(offset, ctypes.sizeof(kind)))
        offset += ctypes.sizeof(kind)
    return parameters


def _c_type(annotation: Any, is_adjoint: bool) -> type:
    if types.is_array(annotation):
        return types.array_t if is_adjoint else type(annotation.__ctype__())
    if isinstance(annotation, codegen.Struct):
        return annotation.ctype
    if issubclass(annotation, ctypes.Array | ctypes.Structure):
        return annotation
    if not hasattr(annotation, "_type_"):
        raise InspectorError(f"The emulated device lacks Warp's {annotation.__name__}. That needs a GPU.")
    return annotation._type_


class _LoadedModule(context.ModuleExec):
    def __init__(self, on_cpu: Any, device: Any) -> None:
        self.__dict__.update(vars(on_cpu), handle=None, device=device, kernel_hooks={})
        self.on_cpu = on_cpu
        home = device.context
        uninterrupted(lambda: setattr(self, "handle", Module(Context.from_handle(home)).give_to_caller()))

    def get_kernel_hooks(self, kernel: Any) -> Any:
        name = self.get_kernel_mangled_name(kernel)
        if name not in self.kernel_hooks:
            hooks = self.on_cpu.get_kernel_hooks(kernel)
            bounds = [type(types.launch_bounds_t((1,) * kernel.adj.kernel_dim))]
            given, adjoints = ([_c_type(each.type, which) for each in kernel.adj.args] for which in (False, True))
            self.kernel_hooks[name] = context.KernelHooks(
                self._function(f"{name}_cuda_kernel_forward", hooks.forward, [bounds, given]),
                self._function(f"{name}_cuda_kernel_backward", hooks.backward, [bounds, given, adjoints]),
            )
        return self.kernel_hooks[name]

    def _get_forward_cuda_kernel(self, kernel: Any) -> int:
        return self.get_kernel_hooks(kernel).forward

    def _function(self, name: str, entry: Any, groups: list[list[type]]) -> int | None:
        if entry is None:
            return None
        made: list[Function] = []
        layout = _layout(list(itertools.chain(*groups)))
        uninterrupted(lambda: made.append(Function(Module.from_handle(self.handle), name, layout)))
        made[0].computation = _Kernel(name, self.on_cpu, entry, groups)
        return made[0].handle


def _load(load: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
    def on_device(device: Any, block_dim: int | None = None, binary_path: object = None, *_: Any, **__: Any) -> Any:
        device = context.runtime.get_device(device)
        if device.is_cpu:
            return load(*args, **kwargs)
        if binary_path:
            raise InspectorError("The emulated device cannot load a Warp module that was compiled ahead of time.")
        on_cpu = load("cpu", block_dim or _BLOCK_THREADS)
        key = device.context, on_cpu.block_dim
        if getattr(module.execs.get(key), "on_cpu", None) is not on_cpu:
            module.execs[key] = _LoadedModule(on_cpu, device)
        return module.execs[key]

    return on_device(*args, **kwargs)


def _launch(
    home: int, handle: int, size: int, most_blocks: int, block: int, strides: int, cluster: int, *rest: int
) -> int:
    shared_bytes, params, stream, *_ = rest
    blocks = min(-(-size // block), most_blocks if strides and most_blocks > 0 else size)
    if size:
        function = Function.from_handle(handle)
        kernel = work.Kernel.from_caller(function, (blocks, 1, 1), (block, 1, 1), shared_bytes, params, 0)
        capture.submit(stream_of(home, stream), kernel)
    return 0


@native()
def wp_cuda_get_suggested_block_size(home: int, kernel: int, shared_bytes: int, block: int, grid: int) -> None:
    OutInt(block).set(_BLOCK_THREADS)
    OutInt(grid).set(hardware.MULTIPROCESSORS)


offer("wp_cuda_launch_kernel", _launch, failed=1)
offer("wp_cuda_unload_module", lambda home, handle: release(Module.from_handle(handle).destroy))


def _load_library(load: Callable[[str], ctypes.CDLL], runtime: Any, args: Any, kwargs: Any) -> Any:
    library = load(*args, **kwargs)
    return _NativeLibrary(library) if hasattr(library, "wp_init") else library


def install() -> None:
    if context.runtime is not None:
        raise InspectorError("wp.init() has already run")
    wrapt.wrap_function_wrapper(context.Runtime, "load_dll", _load_library)
    wrapt.wrap_function_wrapper(context.Module, "load", _load)
