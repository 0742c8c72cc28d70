"""Turn annotated Python functions into C entry points. A parameter's annotation says how to read it."""

import ctypes
import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar, get_origin

from . import collector
from .abi import Code
from .contexts import machine
from .handles import CallError, Handle, lock, report_crash, require

Int = Annotated[int, ctypes.c_int]
Uint = Annotated[int, ctypes.c_uint]
# An `Around` wraps a call. It receives a function that reads the arguments and makes the call, and must run it.
Around = Callable[[Callable[[], None]], None]
CallT = TypeVar("CallT", bound=Callable[..., None])

# The runtime's functions need no cuInit either.
_WORK_BEFORE_INIT = {"cuInit", "cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString", "cuGetProcAddress"}
# This maps a function's name, and the CUDA version that introduced each form of it, to an index into the next two
# lists.
_forms: dict[str, dict[int, int]] = {}
callbacks: list[Any] = []
# The loader fills in the address of the C function that calls each callback.
relays: list[int] = []


class Out:
    """A pointer through which a call returns a 64-bit value. Writing to a null one does nothing."""

    ctype: Any = ctypes.c_uint64

    def __init__(self, address: int) -> None:
        self.address = address

    def __bool__(self) -> bool:
        return bool(self.address)

    def get(self) -> int:
        require(self.address)
        return self.ctype.from_address(self.address).value

    def set(self, value: float) -> None:
        if self.address:
            self.ctype.from_address(self.address).value = value

    def fill(self, values: Sequence[int]) -> None:
        if self.address:
            (self.ctype * len(values)).from_address(self.address)[:] = values


class OutInt(Out):
    ctype = ctypes.c_int


class OutFloat(Out):
    ctype = ctypes.c_float


def entry(*names: str, since: int = 0, around: Around = operator.call) -> Callable[[CallT], CallT]:
    """Register the function under its own name, or under `names`, for callers that ask for version `since` or later."""

    def register(function: CallT) -> CallT:
        for name in names or (function.__name__,):
            _forms.setdefault(name, {})[since] = len(callbacks)
            callbacks.append(_callback(name, function, around))
        return function

    return register


def is_driver_function(name: str) -> bool:
    return not name.startswith(("cuda", "__cuda", "cublas", "cufft", "curand", "nccl", "nvml"))


def index_of(name: str) -> int:
    """Return the callback index of the function's oldest form."""
    return _forms[name][min(_forms[name])]


def resolve(name: bytes, version: int) -> int | None:
    """Return the address of the function's form for `version`. A version newer than the driver's finds nothing."""
    forms = _forms.get(name.decode(), {}) if version <= machine.driver_version else {}
    fitting = [since for since in forms if since <= version]
    return relays[forms[max(fitting)]] if fitting else None


def linkable() -> dict[str, int]:
    """Return the callback index for each symbol that a library may link to."""
    plain = {name: index_of(name) for name in _forms}
    # The headers turn many plain names into their _v2.
    return {f"{name}_v2": index for name, index in plain.items() if name != "cuGetProcAddress"} | plain


def _reader(annotation: Any) -> Callable[[int], Any]:
    if annotation is int or get_origin(annotation) is Annotated:
        return lambda value: value
    if issubclass(annotation, Handle):
        return annotation.from_handle
    if issubclass(annotation, Out):
        return annotation

    def pointed_to(address: int) -> Any:
        require(address)
        return ctypes.string_at(address) if annotation is bytes else annotation.from_address(address)

    return pointed_to


def _callback(name: str, function: Callable[..., None], around: Around) -> Any:
    annotations = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    readers = [_reader(annotation) for annotation in annotations]
    argtypes = [hint.__metadata__[0] if get_origin(hint) is Annotated else ctypes.c_uint64 for hint in annotations]

    is_finalizing = sys.is_finalizing
    needs_init = is_driver_function(name) and name not in _WORK_BEFORE_INIT

    def call(*raw: int) -> int:
        # Finalizers free memory while Python exits, when this module may already be gone.
        if is_finalizing():
            return 0
        try:
            with collector.paused, lock:
                require(machine.initialized or not needs_init, Code.NOT_INITIALIZED)
                around(lambda: function(*[read(value) for read, value in zip(readers, raw, strict=True)]))
        except CallError as failure:
            return failure.code
        except Exception as error:
            report_crash(error)
            return Code.UNKNOWN
        return Code.SUCCESS

    callback = ctypes.CFUNCTYPE(ctypes.c_int, *argtypes)(call)
    # The bindings keep the callback's address for ever, so it must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return callback


# This entry point must be registered first, because shim.c expects it at index 0.
@entry(since=12000)
def cuGetProcAddress(name: bytes, out: Out, version: Int, flags: int, status: OutInt) -> None:
    address = resolve(name, version)
    out.set(address or 0)
    status.set(0 if address else 1)
    require(version <= machine.driver_version)


@entry()
def emulatorCall(action: Annotated[Any, ctypes.py_object]) -> None:
    action()


def uninterrupted(action: Callable[[], object]) -> int:
    """Run `action` as a driver call, under the lock and with signals held back, and return its CUDA error code."""
    return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object)(resolve(b"emulatorCall", 0) or 0)(action)
