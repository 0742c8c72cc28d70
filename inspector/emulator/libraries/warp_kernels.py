"""Warp on the emulated device. Each module is built for the CPU, and that code runs in place of its kernels."""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import Any

import wrapt
from warp._src import build, codegen, context, types

from ...errors import InspectorError
from ...interrupts import raise_if_from_signal_handler
from .. import capture, hardware, work
from ..computations import Computation, Launch, NoStandIn
from ..contexts import Context
from ..entry_points import OutInt, uninterrupted
from ..modules import Function, Module, Parameter
from . import on_host, warp_calls, warp_graphs, warp_utilities
from .warp_calls import functions, native, offer, release, stream_of

__all__ = ["install", "warp_graphs"]

_NEEDS_NO_DEVICE = ("wp_cuda_toolkit_version", "wp_cuda_compile_", "wp_is_cuda_")
_BLOCK_THREADS = 256


class _NativeLibrary:
    """Warp's native library, with stand-ins for the functions that use CUDA.

    Such a function with no stand-in raises.
    """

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
    """A Warp kernel built for the CPU.

    `entry` takes the launch bounds, a struct of arguments and, if backward, of adjoints.
    """

    def __init__(self, name: str, on_cpu: Any, entry: Any, groups: list[list[type]]) -> None:
        super().__init__(name)
        # Holding `on_cpu` keeps the module's code loaded.
        self._on_cpu, self._entry = on_cpu, entry
        self._layouts = [_layout(group) for group in groups]

    def run(self, launch: Launch) -> None:
        arguments, structs = iter(launch.arguments), []
        for layout in self._layouts:
            packed = bytearray(max((field.offset + field.size for field in layout), default=0) + 8)
            for parameter, data in zip(layout, arguments, strict=False):
                packed[parameter.offset : parameter.offset + parameter.size] = on_host.translated(data)
            structs.append(bytes(packed))
        padding = [None] * (3 - len(structs))
        on_host.call(self._entry, *structs, *padding)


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


def _stores_pointers(annotation: Any, is_stored: bool = False) -> bool:
    """Tell whether the type has an array whose elements hold arrays.

    Only a launch's own arguments get host addresses.
    """
    if types.is_array(annotation):
        return is_stored or _stores_pointers(annotation.dtype, True)
    fields = annotation.vars.values() if isinstance(annotation, codegen.Struct) else ()
    return any(_stores_pointers(field.type, is_stored) for field in fields)


class _LoadedModule(context.ModuleExec):
    """A Warp module on the emulated device. `on_cpu` is None if only a GPU's compiler can build it."""

    def __init__(self, module: Any, device: Any, block_dim: int, on_cpu: Any) -> None:
        super().__init__(None, module.get_module_hash(block_dim), device, {}, block_dim)
        self._on_cpu, home = on_cpu, device.context
        uninterrupted(lambda: setattr(self, "handle", Module(Context.from_handle(home)).give_to_caller()))

    def get_kernel_hooks(self, kernel: Any) -> Any:
        name = self.get_kernel_mangled_name(kernel)
        if name not in self.kernel_hooks:
            computes = self._on_cpu and not any(_stores_pointers(arg.type) for arg in kernel.adj.args)
            hooks = self._on_cpu.get_kernel_hooks(kernel) if computes else context.KernelHooks(None, None)
            bounds = [type(types.launch_bounds_t((1,) * kernel.adj.kernel_dim))]
            given, adjoints = ([_c_type(arg.type, which) for arg in kernel.adj.args] for which in (False, True))
            has_backward = (kernel.module.options | kernel.options)["enable_backward"]
            self.kernel_hooks[name] = context.KernelHooks(
                self._function(f"{name}_cuda_kernel_forward", hooks.forward, [bounds, given]),
                self._function(f"{name}_cuda_kernel_backward", hooks.backward, [bounds, given, adjoints])
                if has_backward
                else None,
            )
        return self.kernel_hooks[name]

    def _get_forward_cuda_kernel(self, kernel: Any) -> int:
        return self.get_kernel_hooks(kernel).forward

    def _function(self, name: str, entry: Any, groups: list[list[type]]) -> int:
        made: list[Function] = []
        layout = _layout(list(itertools.chain(*groups)))
        uninterrupted(lambda: made.append(Function(Module.from_handle(self.handle), name, layout)))
        made[0].computation = _Kernel(name, self._on_cpu, entry, groups) if entry else NoStandIn(name)
        return made[0].handle


def _load(load: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
    def on_device(device: Any, block_dim: int | None = None, binary_path: object = None, *_: Any, **__: Any) -> Any:
        device, block_dim = context.runtime.get_device(device), block_dim or module.options["block_dim"]
        if device.is_cpu:
            return load(*args, **kwargs)
        if binary_path:
            raise InspectorError("The emulated device cannot load a Warp module that was compiled ahead of time.")
        loaded = module.execs.get((device.context, block_dim))
        if loaded is None or loaded.module_hash != module.get_module_hash(block_dim):
            on_cpu = None
            with contextlib.suppress(_NotBuiltForHost):
                on_cpu = load("cpu", block_dim)
            loaded = module.execs[device.context, block_dim] = _LoadedModule(module, device, block_dim, on_cpu)
        return loaded

    return on_device(*args, **kwargs)


class _NotBuiltForHost(Exception):
    """Warp accepted the module and the host's compiler did not, as for a snippet of CUDA C."""


def _build_for_host(build_cpu: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
    try:
        build_cpu(*args, **kwargs)
    except Exception as error:
        raise_if_from_signal_handler(error)
        raise _NotBuiltForHost(*error.args) from None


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
    wrapt.wrap_function_wrapper(build, "build_cpu", _build_for_host)
