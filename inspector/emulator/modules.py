"""Modules and their functions, and the NumPy functions that stand in for their kernels."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import memory
from .abi import Code
from .computations import Computation
from .contexts import Context
from .handles import CallError, Handle

# The program registers NumPy functions by kernel name, and torch functions by operator name.
implementations: dict[str, Callable[..., object]] = {}
operators: dict[str, Callable[..., object]] = {}


class Condition(Handle):
    value = 0
    # This is the handle of the graph that the condition was made for. Only that graph and graphs inside it may use it.
    graph = 0


class Pointer(int):
    """A 64-bit kernel argument. If it is an address, `array` gives the memory behind it."""

    context: Context

    def array(self, count: int, dtype: Any = np.float32) -> np.ndarray:
        return memory.device_bytes(self, int(count) * np.dtype(dtype).itemsize, self.context).view(dtype)

    def set_conditional(self, value: int) -> None:
        """Set the conditional handle that this argument holds, as `cudaGraphSetConditional` does."""
        Condition.from_handle(self).value = int(value)


class Untyped(bytes):
    """A struct argument, or any argument of a cubin, which records only sizes.

    It converts to whichever type is asked for.
    """

    context: Context

    def __index__(self) -> int:
        return int.from_bytes(self, "little", signed=True)

    def __float__(self) -> float:
        return struct.unpack({2: "e", 4: "f", 8: "d"}[len(self)], self)[0]

    def array(self, count: int, dtype: Any = np.float32) -> np.ndarray:
        return self.as_pointer().array(count, dtype)

    def set_conditional(self, value: int) -> None:
        self.as_pointer().set_conditional(value)

    def as_pointer(self) -> Pointer:
        pointer = Pointer(self.__index__())
        pointer.context = self.context
        return pointer


@dataclass(frozen=True)
class Parameter:
    offset: int
    size: int
    type: str = "bytes"

    def decode(self, raw: bytes, context: Context) -> object:
        value = Untyped(raw)
        value.context = context
        if self.type in ("bytes", "f"):
            return float(value) if self.type == "f" else value
        # nvcc declares every integer as unsigned, whatever the source said.
        return int(value) if self.size < 8 else value.as_pointer()


class Module(Handle):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.functions: dict[str, Function] = {}

    def find_variable(self, name: str, context: Context) -> tuple[int, int]:
        """Return the address and the size of a module variable on the device."""
        raise CallError(Code.NOT_FOUND)

    def destroy(self) -> None:
        for function in self.functions.values():
            function.unloaded = True
            function.destroy()
        super().destroy()


class Function(Handle):
    is_reused = True

    def __init__(self, module: Module, name: str, parameters: list[Parameter]) -> None:
        super().__init__()
        self.module = module
        self.name = name
        self.c_name = ctypes.create_string_buffer(name.encode())
        self.parameters = parameters
        self.unloaded = False
        self.computation: Computation | None = None
        module.functions[name] = self
