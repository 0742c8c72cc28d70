"""Emulated devices and contexts, and each thread's current context."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

from .abi import CaptureMode, Code
from .handles import CallError, Crash, Handle, require

DEVICE_NAME = "emulated"
DEFAULT_DRIVER, NEWEST_DRIVER = 13000, 13050
MOST_DEVICES = 64


class Context(Handle):
    stale_code = Code.INVALID_CONTEXT
    _ids = itertools.count(1)

    def __init__(self, device: int, parent: "Context | None" = None) -> None:
        super().__init__()
        # A green context has streams of its own, and its parent's memory.
        self.home: Context = parent or self
        self.green_contexts: list[Context] = []
        self.id = next(self._ids)
        self.device = device
        self.destroyed = False
        self.fault: Code | None = None
        # Each callback stands for a kernel that would never end, and is called when a wait fails because of that
        # kernel.
        self.hangs: list[Callable[[], None]] = []
        # This context's kernels can reach the memory of its peers.
        self.peers: set[Context] = set()
        self.streams: list[Any] = []
        self.default_stream: Any = None
        self.give_to_caller()

    @property
    def all_streams(self) -> list[Any]:
        return [stream for context in (self, *self.green_contexts) for stream in context.streams]

    def check_usable(self) -> None:
        require(not self.destroyed, Code.CONTEXT_IS_DESTROYED)

    def check_healthy(self) -> None:
        """Raise the context's fault, if any. A fault is sticky: every later allocation, launch and wait returns it."""
        if self.home.fault:
            raise CallError(self.home.fault)

    def check_after_wait(self) -> None:
        """Fail a wait that would hang. Queries skip this check, since torch's watchdog would abort the process."""
        self.check_healthy()
        if self.home.hangs:
            self.home.hangs[0]()
            raise CallError(Code.TIMEOUT)

    def reaches(self, other: "Context") -> bool:
        return other is self.home or other in self.home.peers

    def crash_if_destroyed(self, what: str) -> None:
        if self.destroyed:
            raise Crash(f"{what} of a destroyed context was used")


class _DriverThreadState(threading.local):
    def __init__(self) -> None:
        self.stack: list[Context] = []
        # While this is a list, each launch is appended with its stream, and whoever set it must queue the uncaptured
        # kernels.
        self.launches: list[Any] | None = None
        # This names the extension operator being called, if no function is registered for it.
        self.unregistered_operator: str | None = None


class _Machine:
    def __init__(self) -> None:
        self.initialized = False
        self.device_count = 1
        self.driver_version = DEFAULT_DRIVER
        self.is_noisy = False
        # The key is the native id of a thread whose mode is not global. Python forgets a C++ thread's locals after each
        # call.
        self.capture_modes: dict[int, CaptureMode] = {}
        self.primary: dict[int, Context] = {}
        # This is the runtime's stand-in library, once it is loaded. That library keeps each thread's current device in
        # C.
        self.runtime: Any = None


thread = _DriverThreadState()
machine = _Machine()


def capture_mode() -> CaptureMode:
    return machine.capture_modes.get(threading.get_native_id(), CaptureMode.GLOBAL)


def exchange_capture_mode(mode: int) -> CaptureMode:
    """Set this thread's capture mode, and return the previous one."""
    previous = machine.capture_modes.pop(threading.get_native_id(), CaptureMode.GLOBAL)
    if mode != CaptureMode.GLOBAL:
        machine.capture_modes[threading.get_native_id()] = CaptureMode(mode)
    return previous


def check_device(device: int) -> int:
    require(0 <= device < machine.device_count, Code.INVALID_DEVICE)
    return device


def primary(device: int) -> Context:
    if check_device(device) not in machine.primary:
        machine.primary[device] = Context(device)
    return machine.primary[device]


def replace_current(count: int, *new: Context) -> None:
    """Take `count` contexts off this thread's stack, and put the new ones on."""
    thread.stack[max(len(thread.stack) - count, 0) :] = new
    if machine.runtime and thread.stack:
        machine.runtime.emulator_set_device(thread.stack[-1].device)


def current() -> Context:
    require(thread.stack, Code.INVALID_CONTEXT)
    thread.stack[-1].check_usable()
    return thread.stack[-1]


def current_or_none() -> Context | None:
    return thread.stack[-1] if thread.stack else None
