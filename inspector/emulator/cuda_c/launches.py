"""Compile a translated kernel for the host, run it, and serve its requests while it runs."""

import ctypes
import functools
import logging
import math
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ...integrations.uncomputed import short_name
from .. import computations, hardware, loader, memory
from ..abi import Code, MemoryType
from ..computations import Computation, KernelFault, Launch
from ..handles import CallError, Crash, lock
from ..modules import Condition
from . import printing, ptx
from .translation import Translation, translate
from .variables import ModuleVariables

_log = logging.getLogger("cudagraph_inspector.emulator")
# The compiler must not fuse operations that the PTX keeps apart.
_COMPILE = (
    "cc -x c -std=gnu11 -O2 -fpeel-loops -w -march=native"
    " -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-math-errno"
)
_Words = ctypes.POINTER(ctypes.c_uint64)
_Ask = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, _Words, _Words)


@functools.cache
def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


@functools.cache
def _processor() -> list[str]:
    """Return the CPU's features. They are part of the cache key, because machines may share a cache."""
    return re.findall(r"(?m)^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text())[:1]


def _build(name: str, source: str) -> ctypes.CDLL:
    whole = f"/* {_processor()} */\n{_source('threads.h')}\n{source}"
    return ctypes.CDLL(str(loader.compiled(name, whole, _COMPILE)))


@functools.cache
def _scheduler() -> ctypes.CDLL:
    return _build("scheduler.so", _source("scheduler.c"))


class PtxKernel(Computation):
    """A PTX kernel, which is translated when first asked whether it works, and compiled at its first launch."""

    # The kernel may be waiting for another stream's kernel, so others must run beside it.
    runs_alone = False

    def __init__(self, function: ptx.PtxFunction, variables: ModuleVariables) -> None:
        super().__init__(function.name)
        self._function, self._variables = function, variables

    @functools.cached_property
    def _translation(self) -> Translation | ptx.Unsupported:
        try:
            return translate(self._variables.module, self._function)
        except ptx.Unsupported as refusal:
            return refusal.with_traceback(None)

    @property
    def obstacle(self) -> str | None:
        return str(self._translation) if isinstance(self._translation, ptx.Unsupported) else super().obstacle

    @functools.cached_property
    def _library(self) -> ctypes.CDLL:
        assert isinstance(self._translation, Translation)
        return _build("kernel.so", _source("instructions.h") + _source("lockstep.h") + self._translation.source)

    def run(self, launch: Launch) -> None:
        if isinstance(self._translation, ptx.Unsupported):
            raise ptx.Unsupported(self.obstacle)
        kernel = self._library.kernel
        # A loop in a graph can be endless though each of its kernels is short.
        computations.stop_if_interrupted(self.name)
        addresses = [self._variables.address_of(variable, launch.context) for variable in self._translation.variables]
        variables = np.array(addresses, np.uint64)
        parameters, requests = self._parameters(launch), _Requests(self.name, launch)
        callback, workspace = _Ask(requests.answer), _new_workspace(launch)
        sizes = (*launch.grid, *launch.block, launch.shared_bytes, _most_resident_blocks(launch))
        pointers = (workspace, parameters.ctypes.data, parameters.nbytes, variables.ctypes.data)
        settings = (ctypes.c_uint64 * 13)(*sizes, *pointers, ctypes.cast(callback, ctypes.c_void_p).value or 0)
        try:
            if _scheduler().run_grid(kernel, settings):
                raise requests.error or MemoryError("the host has too little memory for its blocks")
        finally:
            if workspace:
                with lock:
                    memory.free(workspace, MemoryType.DEVICE)

    def _parameters(self, launch: Launch) -> np.ndarray:
        *offsets, nbytes = ptx.offsets_of(self._function.parameters)
        # The compiler reads a struct in pieces as wide as its alignment allows.
        buffer = np.zeros(nbytes + 128, np.uint8)
        parameters = buffer[-buffer.ctypes.data % 64 :][: nbytes + -nbytes % 64]
        for offset, argument in zip(offsets, launch.arguments, strict=True):
            parameters.data[offset : offset + len(argument)] = argument
        return parameters


def _most_resident_blocks(launch: Launch) -> int:
    by_threads = hardware.LIMITS["maxThreadsPerMultiProcessor"].value // math.prod(launch.block)
    return hardware.MULTIPROCESSORS * min(by_threads, hardware.LIMITS["maxBlocksPerMultiProcessor"].value)


def _new_workspace(launch: Launch) -> int:
    """Allocate the two zeroed words that the driver gives a cooperative launch for its grid-wide barrier."""
    if not launch.is_cooperative:
        return 0
    with lock:
        address = memory.allocate(launch.context, 8)
    memory.device_bytes(address, 8)[:] = 0
    return address


class _Requests:
    """The callbacks of one launch. The C code calls a method by name, and passes it an array of 64-bit words."""

    def __init__(self, symbol: str, launch: Launch) -> None:
        self._symbol, self._context = symbol, launch.context
        self.error: Exception | None = None
        # Holding the segments keeps memory valid that is freed while the kernel runs.
        self._held: set[memory.MappedSegment] = set()

    def answer(self, request: bytes, place: Any, words: Any) -> bool:
        """Call the requested method, and tell whether the launch must end."""
        self._place = place[:8]
        try:
            getattr(self, request.decode())(words)
        except Exception as error:
            self.error = error
        return self.error is not None

    @property
    def _thread(self) -> str:
        return f"thread {tuple(self._place[3:6])} of block {tuple(self._place[:3])}"

    def _fault(self, code: Code, what_happened: str) -> KernelFault:
        _log.warning("On the emulated device, %s of `%s` %s.", self._thread, short_name(self._symbol), what_happened)
        return KernelFault(code)

    def _segment(self, address: int, nbytes: int) -> memory.MappedSegment:
        segment = memory.segment_at(address)
        if not segment or address + nbytes > segment.address + segment.nbytes:
            raise self._fault(Code.ILLEGAL_ADDRESS, f"used the address {address:#x}, where the device has no memory")
        if segment.context and not self._context.reaches(segment.context):
            raise self._fault(Code.ILLEGAL_ADDRESS, f"used another device's address, {address:#x}, without peer access")
        return segment

    def _read(self, address: int, nbytes: int) -> bytes:
        block_memory, block_bytes = self._place[6:]
        if 0 <= address - block_memory <= block_bytes - nbytes:
            return ctypes.string_at(address, nbytes)
        segment = self._segment(address, nbytes)
        return segment.data[address - segment.address :][:nbytes].tobytes()

    def find_window(self, words: Any) -> None:
        self._held.add(segment := self._segment(words[0], words[1]))
        words[0], words[1], words[2] = segment.address, segment.nbytes, segment.data.ctypes.data

    def poll(self, words: Any) -> None:
        if self._context.fault:
            raise KernelFault(self._context.fault)
        computations.stop_if_interrupted(self._symbol)

    def printf(self, words: Any) -> None:
        print(printing.formatted(self._read, words[0], words[1]), end="", flush=True)

    def set_conditional(self, words: Any) -> None:
        try:
            Condition.from_handle(words[0]).value = words[1]
        except (CallError, Crash):
            raise self._fault(Code.ILLEGAL_ADDRESS, f"set {words[0]:#x}, which is no conditional handle") from None

    def fail_assertion(self, words: Any) -> None:
        condition, file, function = (printing.string_at(self._read, words[index]) for index in (0, 1, 3))
        print(f"{file}:{words[2]}: {function}: {self._thread}: Assertion `{condition}` failed.", file=sys.stderr)
        raise computations.FailedAssertion

    def outside_shared(self, words: Any) -> None:
        raise self._fault(Code.ILLEGAL_ADDRESS, "went outside the block's shared memory")

    def misaligned(self, words: Any) -> None:
        raise self._fault(Code.MISALIGNED_ADDRESS, f"used {words[1]} bytes at the misaligned address {words[0]:#x}")

    def stack_overflow(self, words: Any) -> None:
        raise self._fault(Code.ILLEGAL_ADDRESS, "overflowed its stack")

    def bad_jump(self, words: Any) -> None:
        raise self._fault(Code.INVALID_PC, "called through a pointer that leads to no function of its module")

    def trap(self, words: Any) -> None:
        raise self._fault(Code.LAUNCH_FAILED, "reached a trap")

    def deadlock(self, words: Any) -> None:
        raise self._fault(
            Code.LAUNCH_TIMEOUT,
            "waits at a barrier or a warp function for threads that wait elsewhere. A GPU would hang",
        )
