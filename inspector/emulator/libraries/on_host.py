"""Run code that was compiled for the host on device memory, whose device addresses differ from its host addresses."""

import ctypes
import functools
import os
import queue
import signal
import threading
from pathlib import Path
from typing import Any

from .. import loader, memory


def translated(argument: bytes) -> bytes:
    """Return the argument with each device address in it replaced by the host address of that memory."""
    copy = bytearray(argument)
    words = memoryview(copy)[: len(copy) // 8 * 8].cast("Q")
    for index, address in enumerate(words):
        if address and memory.is_device_address(address):
            # An address of freed memory is left as it is, and faults on the host too.
            segment = memory.segment_at(address)
            words[index] = segment.data.ctypes.data + address - segment.address if segment else address
    return bytes(copy)


@functools.cache
def _guarded_call() -> Any:
    source = Path(__file__).with_name("guarded_call.c").read_text()
    return ctypes.CDLL(str(loader.compiled("guarded_call.so", source))).guarded_call


class _Worker(threading.Thread):
    """The one thread that runs host code. Warp keeps its fibers per thread, and streams' threads are short-lived."""

    def __init__(self) -> None:
        super().__init__(name="emulated multiprocessor", daemon=True)
        self.calls: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self.signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._guarded_call = _guarded_call()
        self.start()

    def run(self) -> None:
        number = 0
        # A signal leaves this thread's fibers unfinished, so the thread ends.
        while not number:
            self.signals.put(number := self._guarded_call(*self.calls.get()))


_worker = functools.cache(_Worker)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.cache_clear)


def call(function: Any, first: Any, second: Any, third: Any) -> None:
    """Call host code. A stray access becomes a device fault, as on a GPU, and does not crash the process."""
    address = ctypes.c_uint64()
    _worker().calls.put((function, first, second, third, ctypes.byref(address)))
    if not (number := _worker().signals.get()):
        return
    _worker.cache_clear()
    if number == signal.SIGFPE:
        raise ZeroDivisionError("it divides an integer by zero")
    if memory.segment_at(address.value):
        raise NotImplementedError("it follows a pointer that is stored on the device")
    raise memory.Fault
