"""Warp's built-in kernels for fills, copies, sums, sorts, meshes and grids, which run as Warp's own host versions."""

import ctypes
import functools
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import capture, handles, memory, streams
from ..computations import Computation, Launch
from ..entry_points import Out
from ..graphs import Graph
from ..runtime import stand_ins
from .on_host import translated
from .warp_calls import functions, offer, stream_of, word

_LAUNCHES = re.compile(
    r"wp_(array_(copy|fill|inner|sum|scan)|radix_sort|segmented_sort|runlength|bsr_|hash_grid_update|mesh_(refit|set)|bvh_re)"
)
_AT_ONCE = re.compile(r"wp_(mesh|bvh|hash_grid)_(create|reserve|destroy)_device")
# The host has no LBVH, which is the default on a GPU, so SAH is used. `_CONSTRUCTOR_AT` gives that argument's position.
_SAH, _LBVH = 0, 2
_CONSTRUCTOR_AT = {"wp_mesh_create_host": 6, "wp_bvh_create_host": 3}
_BY_REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))


class _Argument:
    """An argument of a native function, as the bytes that a kernel would get. A struct by reference is copied."""

    def __init__(self, given: Any) -> None:
        self._is_reference = isinstance(given, _BY_REFERENCE | ctypes._Pointer)
        value = given
        if self._is_reference:
            value = given._obj if hasattr(given, "_obj") else given.contents
        # A pointer may also be an address that was only cast.
        if self._is_reference and memory.is_device_address(ctypes.addressof(value)):
            self._is_reference, value = False, ctypes.addressof(value)
        self._kind: Any = type(value) if self._is_reference or isinstance(value, ctypes.Structure | float) else int
        if self._kind is float:
            self.data = struct.pack("d", value)
        else:
            self.data = (word(value) % 2**64).to_bytes(8, "little") if self._kind is int else bytes(value)

    def on_host(self, data: bytes, expected: Any) -> Any:
        if self._kind is float:
            return struct.unpack("d", data)[0]
        if self._kind is int:
            number = int.from_bytes(translated(data), "little")
            return ctypes.cast(number, expected) if issubclass(expected, ctypes._Pointer) else number
        value = self._kind.from_buffer_copy(translated(data))
        return ctypes.byref(value) if self._is_reference else value


class _OnHost(Computation):
    def __init__(self, name: str, function: Any, arguments: list[_Argument]) -> None:
        super().__init__(name)
        self._function, self._arguments = function, arguments

    def run(self, launch: Launch) -> None:
        given = zip(self._arguments, launch.arguments, self._function.argtypes, strict=False)
        self._function(*(argument.on_host(data, expected) for argument, data, expected in given))


def _submit(context: int, computation: Computation, arguments: list[bytes]) -> None:
    padded: list[int | bytes] = [raw.ljust(-(-len(raw) // 8) * 8, b"\0") for raw in arguments]
    capture.submit(stream_of(context), stand_ins.kernel(computation.name, padded, computation))


def _launch(name: str, host_function: Any, *given: Any) -> None:
    takes_context = name.startswith(("wp_array_copy", "wp_array_fill"))
    arguments = [_Argument(value) for value in (given[1:] if takes_context else given)]
    if name.startswith("wp_bvh_rebuild"):
        arguments.append(_Argument(_SAH))
    computation = _OnHost(name.removeprefix("wp_").removesuffix("_device"), host_function, arguments)
    _submit(word(given[0]) if takes_context else 0, computation, [argument.data for argument in arguments])


def _at_once(name: str, host_function: Any, *given: Any) -> Any:
    """Create, reserve or destroy a mesh, BVH or hash grid on the host, since the kernels use its host id."""
    is_making = "_create_" in name
    # A graph may still use the object's id, so the object is kept.
    if "_destroy_" in name and (capture.active or handles.owned(Graph)):
        return None
    streams.wait(streams.pending(stream_of(word(given[0]) if is_making else 0).context.all_streams))
    arguments = [_Argument(value) for value in (given[1:] if is_making else given)]
    values = [arg.on_host(arg.data, expected) for arg, expected in zip(arguments, host_function.argtypes, strict=True)]
    if (at := _CONSTRUCTOR_AT.get(host_function.__name__)) and values[at] == _LBVH:
        values[at] = _SAH
    return host_function(*values)


def stand_in(name: str, library: ctypes.CDLL) -> Callable[..., Any] | None:
    if name.endswith("_device") and (_LAUNCHES.match(name) or _AT_ONCE.match(name)):
        run = _launch if _LAUNCHES.match(name) else _at_once
        host_function = getattr(library, f"{name.removesuffix('_device')}_host")
        offer(name, functools.partial(run, name, host_function), read=lambda argument: argument)
    return functions.get(name)


class _Tile(Computation):
    def __init__(self, nbytes: int) -> None:
        super().__init__("memtile_kernel")
        self._nbytes = nbytes

    def run(self, launch: Launch) -> None:
        address, count = (int.from_bytes(launch.arguments[at], "little") for at in (0, 2))
        target = memory.device_bytes(address, count * self._nbytes, launch.context)
        target.reshape(count, self._nbytes)[:] = np.frombuffer(launch.arguments[1][: self._nbytes], np.uint8)


def _tile(context: int, address: int, value: int, nbytes: int, count: int) -> None:
    arguments = [address.to_bytes(8, "little"), ctypes.string_at(value, nbytes), count.to_bytes(8, "little")]
    _submit(context, _Tile(nbytes), arguments)


offer("wp_memtile_device", _tile)
for _type in ("int", "int64", "float", "double"):
    offer(f"wp_array_scan_{_type}_device_temp_storage_size", lambda context, count, out: Out(out).set(8))
