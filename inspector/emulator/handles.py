"""Driver objects and their integer handles, and the exceptions by which an emulated call fails."""

import itertools
import sys
import threading
import traceback
import weakref
from typing import Any, ClassVar, Self

from .abi import Code

# The whole driver has one lock. Waiting on it as a condition lets other threads in.
lock = threading.Condition(threading.RLock())

_FIRST, _STRIDE = 0x5000_0000, 0x40
_numbers = itertools.count(_FIRST, _STRIDE)
_objects: "weakref.WeakValueDictionary[int, Handle]" = weakref.WeakValueDictionary()
_owned_by_caller: dict[int, "Handle"] = {}
_spare_numbers: dict[type, list[int]] = {}


class CallError(Exception):
    """Raised to make a call return `code`, which is a CUDA error or a status of the call's library."""

    def __init__(self, code: int) -> None:
        self.code = code


class Crash(Exception):
    """Raised where the real driver would crash the process."""


crashes: list[str] = []


def report_crash(error: Exception) -> None:
    """Note a crash, or an exception in a kernel's function or in the emulator, where a test will find it."""
    if isinstance(error, Crash):
        crashes.append(f"The real driver would crash the process: {error}.")
    else:
        crashes.append("".join(traceback.format_exception(error)))
    print(f"emulated device: {crashes[-1]}", file=sys.stderr)


def require(condition: object, code: int = Code.INVALID_VALUE) -> None:
    if not condition:
        raise CallError(code)


class Handle:
    """A driver object that callers refer to by an integer."""

    stale_code: ClassVar[Code] = Code.INVALID_HANDLE
    # Some handles are heap addresses in the driver, so a destroyed object's handle goes to the next object of its type.
    is_reused: ClassVar[bool] = False

    def __init__(self) -> None:
        spare = _spare_numbers.get(type(self))
        self.handle: int = spare.pop() if spare else next(_numbers)
        _objects[self.handle] = self

    def give_to_caller(self) -> int:
        """Keep the object alive until the caller destroys it, and return its handle.

        Other objects live with their parent.
        """
        _owned_by_caller[self.handle] = self
        return self.handle

    def destroy(self) -> None:
        if _objects.get(self.handle) is not self:
            return
        del _objects[self.handle]
        _owned_by_caller.pop(self.handle, None)
        if self.is_reused:
            _spare_numbers.setdefault(type(self), []).append(self.handle)

    def check_usable(self) -> None:
        """Raise if the handle is known but using it is an error."""

    @classmethod
    def from_handle(cls, handle: int) -> Self:
        found = _objects.get(handle)
        if isinstance(found, cls):
            found.check_usable()
            return found
        if handle and (handle < _FIRST or handle % _STRIDE or handle > next(_numbers)):
            raise Crash(f"{handle:#x} is a made-up {cls.__name__} handle")
        raise CallError(cls.stale_code)


def owned(kind: Any) -> list[Any]:
    return [item for item in _owned_by_caller.values() if isinstance(item, kind)]
