"""A module's `__device__`, `__constant__` and `__managed__` variables, which are allocated on first use."""

import re

from .. import memory
from ..abi import MemoryType
from ..contexts import Context
from ..handles import lock
from . import ptx

# This matches a pointer in an initial value. In an array of bytes, a mask selects each byte of the pointer.
_POINTER = re.compile(r"(?:0x(FF0*)\()?(?:generic\()?([\w$]+)\)?(?:\+(\d+))?\)?", re.IGNORECASE)


class ModuleVariables:
    """The memory of one module's variables. Each device has its own copy, except of managed variables."""

    def __init__(self, module: ptx.PtxModule) -> None:
        self.module = module
        self._addresses: dict[tuple[ptx.Variable, Context | None], int] = {}

    def address_of(self, variable: ptx.Variable, context: Context) -> int:
        key = variable, None if variable.is_managed else context.home
        with lock:
            if key not in self._addresses:
                if variable.is_managed:
                    address = memory.allocate_on_host(context.home, variable.nbytes, managed=True)
                else:
                    address = memory.allocate(context, variable.nbytes or 1)
                # The address is noted first, since a variable may point to itself.
                self._addresses[key] = address
                initial = b"".join(self._encode(text, variable.type, context) for text in variable.initial)
                memory.device_bytes(address, variable.nbytes).data[:] = initial.ljust(variable.nbytes, b"\0")
            return self._addresses[key]

    def _encode(self, text: str, ptx_type: str, context: Context) -> bytes:
        number = None if "(" in text else ptx.literal_bits(text, ptx_type)
        if number is None:
            number = self._pointer(text, context)
        return number.to_bytes(8, "little")[: ptx.bits_of(ptx_type) // 8]

    def _pointer(self, text: str, context: Context) -> int:
        found = _POINTER.fullmatch(text)
        if found and found[2] in self.module.functions:
            address = self.module.address_of(found[2])
        elif found and (target := self.module.variable(found[2])):
            address = self.address_of(target, context) + int(found[3] or 0)
        elif found and found[2] == "__cxa_pure_virtual":
            address = 0
        else:
            raise ptx.Unsupported(f"one of its variables begins as `{text}`")
        return address >> 4 * (len(found[1] or "FF") - 2)

    def free(self) -> None:
        for address in self._addresses.values():
            # Destroying a context has already freed its memory.
            if address in memory.allocations.spans:
                memory.free(address, MemoryType.DEVICE)
        self._addresses.clear()
