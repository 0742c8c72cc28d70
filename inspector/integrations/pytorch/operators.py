"""Note torch's operators during a capture: which nodes each launched, and what it read and wrote."""

import bisect
import contextlib
import functools
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...model.addresses import AddressRange
from ...model.buffers import AUTOCAST_COPY
from ...model.events import plain_name
from ...model.location import Location
from ...model.nodes import BACKWARD, FORWARD, OPTIMIZER, READ, WRITE
from ...shield import Shield
from .. import triton
from ..library import release_of
from ..observations import (
    BlockAllocation,
    CapturedCollective,
    Frontier,
    Observations,
    Operation,
    OtherDeviceOperator,
    ReturnHook,
)
from ..triton import noting_signatures
from ..values import Array
from . import collectives, hooks, private
from .blockers import cause
from .hooks import Operator
from .inductor.kernels import note_running_code, observing_generated_code, outputs_of
from .module_outputs import ModuleOutputs
from .operands import operand_texts
from .values import components, describe, flattened, is_tensor
from .waits import reporting_refused_waits

# A large block may be up to 1 MiB more than was asked for, which is no workspace.
_BLOCK_UNIT, _SMALLEST_WORKSPACE = 512, 1 << 20
_REFUSED_IN_CAPTURE = "not permitted when stream is capturing"
# From 2.11 on, pinned memory that is allocated in a capture stays reserved for that graph.
_KEEPS_PINNED_MEMORY = release_of(torch.__version__) >= (2, 11)


@contextlib.contextmanager
def observing_operators(seen: Observations, device: int) -> Iterator[None]:
    watch, jit = OperatorWatch(seen, device), sys.modules.get(triton.JIT)
    try:
        with (
            hooks.listening(watch.around, on_host=seen.on_eager is None),
            hooks.intercepting_collectives(watch.note_collective),
            observing_generated_code(watch.around_compiled_kernel, watch.allocated),
            noting_signatures(),
            triton.intercepting_launches(jit, watch.triton_launching) if jit else contextlib.nullcontext(),
            reporting_refused_waits(watch.note_refusal),
        ):
            yield
    finally:
        watch.finish()


class OperatorWatch:
    """The operator listener that fills in the observations of one capture."""

    def __init__(self, seen: Observations, device: int) -> None:
        self._seen, self._device, self._thread = seen, device, threading.get_ident()
        self._has_other_devices = torch.cuda.device_count() > 1
        self._allocated: set[int] = set()
        # The references are weak, since holding compiled code's temporaries would change the graph's memory.
        self._owners: dict[AddressRange, weakref.ref[Any]] = {}
        self._made: dict[int, tuple[Array, weakref.ref[Any]]] = {}
        # The index of the latest allocation at each address.
        self._latest: dict[int, int] = {}
        # The number that autograd had reached at each forward operator, and the module that it was in.
        self._forward: list[tuple[int, tuple[int, ...]]] = []
        self._backward_module: tuple[int, ...] = ()
        # The cudaMallocAsync backend gets its statistics from the driver's pool, which breaks a capture.
        self._may_count = torch.cuda.get_allocator_backend() == "native" and not private.NAMES.lacks(private.SCRATCH)
        self._may_count &= seen.on_eager is None
        is_casting = torch.is_autocast_enabled("cuda") and torch.is_autocast_cache_enabled()
        self._cast_type = str(torch.get_autocast_dtype("cuda")).removeprefix("torch.") if is_casting else None
        self._shield = Shield(seen.note_failure)
        self._modules = ModuleOutputs(seen, device)
        if not private.NAMES.lacks(private.MODULES):
            seen.on_module_return = ReturnHook(private.module_call.__code__, self._modules.returned)

    def finish(self) -> None:
        self._modules.finish()
        self._seen.on_module_return = None
        for span, owner in self._owners.items():
            self._seen.inputs[span] = self._seen.inputs[span]._replace(owner=owner())
        self._seen.survivors += [array._replace(owner=owner()) for array, owner in self._made.values() if owner()]
        # What dies from now on has outlived the capture.
        self._made.clear()

    def around(self, operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        __tracebackhide__ = True
        try:
            return self._around(operator, given, call, on_gpu)
        except Exception as error:
            self.note_refusal(plain_name(operator.name), error)
            raise

    def _is_captured_code(self) -> bool:
        """Tell whether this is the capturing thread or one of autograd's backward threads."""
        return threading.get_ident() == self._thread or private.is_in_backward()

    def note_refusal(self, call: str, error: Exception) -> None:
        with self._shield, private.no_torch_function():
            if not self._is_captured_code() and not self._seen.intruder and _REFUSED_IN_CAPTURE in str(error):
                frames = reversed(list(traceback.walk_stack(sys._getframe(1))))
                places = [Location(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
                self._seen.intruder = threading.current_thread().name, call, places

    def triton_launching(self, name: str, arguments: list[tuple[Any, bool, bool]]) -> None:
        __tracebackhide__ = True
        stream = private.current_stream(private.current_device())
        if self._is_captured_code() and self._seen.frontier(stream) is None:
            self._seen.before_stray(stream)
            with self._shield, private.no_torch_function():
                self._seen.first_escape = self._seen.first_escape or self._seen.stack()
                self._seen.escaped_kernels.setdefault(name, self._seen.stack())

    def _around(self, operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        __tracebackhide__ = True
        if not on_gpu:
            return self._on_host(operator, given, call)
        if self._seen.on_eager and not self._is_captured_code():
            return call()
        # Compiled and Triton kernels pass unseen, so the frontier before counts as much as the one after.
        devices = self._devices_of(given) if self._has_other_devices else []
        device = self._device if self._device in devices or not devices else devices[0]
        stream = private.current_stream(device)
        before = self._seen.frontier(stream)
        if before is None:
            return self._outside_the_capture(operator, given, call, stream, device)
        counted, inner = self._allocator_counts(), dict[int, int]()
        # A custom operator may take tensors from anywhere, so what its own operators use counts as its operands.
        used: list[tuple[Array, str]] | None = None if operator.is_aten else []
        try:
            result = hooks.call_reporting_inner_operators(call, functools.partial(self._note_inner, inner, used))
        except Exception:
            with self._shield, private.no_torch_function():
                self._seen.blocker = self._seen.blocker or cause(operator, given)
                # A copy between two devices also uses the other one's stream.
                if others := [index for index in devices if index != self._device]:
                    self._seen.stray = OtherDeviceOperator(others[0], self._seen.stack(), set(), has_failed=True)
            raise
        self._seen.blocker = None
        with self._shield, private.no_torch_function():
            if (after := self._seen.frontier(stream)) is not None:
                self._note(operator, given, result, (before, after), counted, inner, used or [])
        return result

    def note_collective(self, operator: Operator, given: dict[str, Any]) -> None:
        with self._shield, private.no_torch_function():
            is_captured = self._seen.frontier(private.current_stream(self._device)) is not None
            if is_captured and (collective := collectives.describe(operator, given)):
                written, arrays = operator.schema.written(given), []
                for key in operator.schema.operands:
                    for storage, array in _arrays(given.get(key)):
                        arrays.append((array, WRITE if key in written else READ))
                        if storage.data_ptr() not in self._allocated:
                            self._note_input(storage, array, key not in written or key in operator.schema.updated)
                module, phase = ((), None) if private.NAMES.lacks(private.MODULES) else self._module_and_phase()
                operands = operand_texts(operator, given)
                operation = Operation(operator.name, (), (), arrays, module, operands, self._seen.stack(), phase)
                self._seen.collectives.append(CapturedCollective(collective, self._seen.count_nodes(), operation))

    def _devices_of(self, given: dict[str, Any]) -> list[int]:
        with self._shield, private.no_torch_function():
            values = (operand for value in given.values() for operand in flattened(value))
            devices = (operand.device if is_tensor(operand) else operand for operand in values)
            found = [device.index for device in devices if type(device) is torch.device and device.type == "cuda"]
            return [private.current_device() if index is None else index for index in found]
        return []

    def around_compiled_kernel(self, call: Callable[[], Any], tuner: Any, arguments: tuple[Any, ...]) -> Any:
        __tracebackhide__ = True
        before = self._seen.frontier(stream := private.current_stream(self._device))
        result = call()
        with self._shield, private.no_torch_function():
            if before is not None and (after := self._seen.frontier(stream)) is not None:
                note_running_code(self._seen.generated_code)
                written = [(array, WRITE) for _, array in _arrays(outputs_of(tuner, arguments))]
                self._seen.compiled_kernels.append(Operation("", before, after, written, (), {}, self._seen.stack()))
        return result

    def allocated(self, tensor: Any) -> None:
        """Record an allocation that compiled code made without the dispatcher."""
        with self._shield, private.no_torch_function():
            if (frontier := self._seen.frontier(private.current_stream(self._device))) is not None:
                note_running_code(self._seen.generated_code)
                for storage, array in _arrays(tensor):
                    self._note_allocation(storage, array, frontier, is_empty=False)

    def _note_allocation(self, storage: Any, array: Array, frontier: Frontier, is_empty: bool) -> int:
        """Record a new allocation, and return the size of its block."""
        self._allocated.add(storage.data_ptr())
        self._latest[storage.data_ptr()] = len(self._seen.allocations)
        on_free = functools.partial(self._seen.note_free, len(self._seen.allocations))
        self._made[storage.data_ptr()] = (array, weakref.ref(storage, on_free))
        self._seen.allocations.append(BlockAllocation(array, frontier, _block_size(storage.nbytes()), is_empty))
        return self._seen.allocations[-1].nbytes

    def _allocator_counts(self) -> dict[str, Any] | None:
        return private.memory_statistics(self._device) if self._may_count else None

    def _note_inner(
        self,
        sizes: dict[int, int],
        used: list[tuple[Array, str]] | None,
        operator: Operator,
        given: dict[str, Any],
        result: Any,
    ) -> None:
        with self._shield, private.no_torch_function():
            schema, written = operator.schema, operator.schema.written(given)
            if used is not None and not schema.launches_nothing:
                for key in schema.operands:
                    for storage, array in _arrays(given.get(key)):
                        if not array.on_host and storage.data_ptr() not in sizes:
                            used.append((array, WRITE if key in written else READ))
                            if storage.data_ptr() not in self._allocated:
                                self._note_input(storage, array, is_read=key not in written or key in schema.updated)
            operands = {storage.data_ptr() for storage, _ in _arrays([*given.values()])} if used is not None else ()
            for storage in (s for s, array in _arrays(result) if not array.on_host and s.data_ptr() not in operands):
                sizes[storage.data_ptr()] = max(storage.nbytes(), sizes.get(storage.data_ptr(), 0))

    def _note_scratch(self, counted: dict[str, Any], made: int, temporaries: list[int], before: Frontier) -> int:
        """Record what an operator allocated beyond its `made` result bytes: a kept workspace, or freed scratch.

        Return the size of the freed block that was not a tensor, if there was exactly one.
        """
        now = private.memory_statistics(self._device)
        then, nbytes = counted["allocated_bytes"]["all"], now["allocated_bytes"]["all"]
        extra, given_back = nbytes["allocated"] - then["allocated"] - made, nbytes["freed"] - then["freed"]
        allocations = self._seen.allocations
        if extra - given_back >= _SMALLEST_WORKSPACE:
            allocations.append(BlockAllocation(Array(0, 0), before, extra - given_back))
        # An operator may take the same block again and again, but it never had more than torch's own peak allows.
        if (at_once := min(extra, given_back, nbytes["peak"] - nbytes["current"])) > 0:
            allocations.append(BlockAllocation(Array(0, 0), before, at_once))
            self._seen.note_free(len(allocations) - 1)
        blocks = now["allocation"]["all"]["freed"] - counted["allocation"]["all"]["freed"]
        return max(given_back - sum(map(_block_size, temporaries)), 0) if blocks == len(temporaries) + 1 else 0

    def _on_host(self, operator: Operator, given: dict[str, Any], call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        result = call()
        if threading.get_ident() == self._thread:
            with self._shield, private.no_torch_function():
                if _KEEPS_PINNED_MEMORY and operator.schema.pins(given):
                    self._allocated.update(storage.data_ptr() for storage, _ in _arrays(result))
                for key in operator.schema.written(given):
                    for _, array in _arrays(given.get(key)):
                        self._seen.host_writes.setdefault(array.range, self._seen.stack())
        return result

    def _note(
        self,
        operator: Operator,
        given: dict[str, Any],
        result: Any,
        frontiers: tuple[Frontier, Frontier],
        counted: dict[str, Any] | None,
        inner: dict[int, int],
        arrays: list[tuple[Array, str]],
    ) -> None:
        schema = operator.schema
        before, after = frontiers
        made = 0
        written, storages = schema.written(given), set()
        for key in schema.operands:
            for storage, array in _arrays(given.get(key)):
                storages.add(storage.data_ptr())
                arrays.append((array, WRITE if key in written else READ))
                if storage.data_ptr() not in self._allocated and before != after:
                    self._note_input(storage, array, is_read=key not in written or key in schema.updated)
        for storage, array in _arrays(result):
            inner.pop(storage.data_ptr(), None)
            if storage.data_ptr() not in storages and not array.on_host:
                arrays.append((array, WRITE))
                made += self._note_allocation(storage, array, before, is_empty=before == after)
            elif _KEEPS_PINNED_MEMORY and schema.pins(given):
                self._allocated.add(storage.data_ptr())
        if operator.name == "aten.record_stream":
            for address in storages & self._latest.keys():
                self._seen.recorded.setdefault(self._latest[address], self._seen.stack())
        temporaries = [AddressRange(address, nbytes) for address, nbytes in inner.items() if address not in storages]
        workspace = self._note_scratch(counted, made, [span.nbytes for span in temporaries], before) if counted else 0
        if before != after or not schema.launches_nothing:
            is_placed = before != after and not private.NAMES.lacks(private.MODULES)
            module, phase = self._module_and_phase() if is_placed else ((), None)
            operands, stack = operand_texts(operator, given), self._seen.stack()
            self._seen.calls.append(
                Operation(operator.name, before, after, arrays, module, operands, stack, phase, temporaries, workspace)
            )
            if before != after:
                self._seen.operations.append(self._seen.calls[-1])
            elif self._seen.on_eager:
                self._seen.on_eager(self._seen.calls[-1])

    def _module_and_phase(self) -> tuple[tuple[int, ...], str | None]:
        """Return the calling modules and the phase. A backward operator gets the modules of its forward operator."""
        module = _calling_modules()
        if node := private.current_autograd_node():
            index = bisect.bisect_right(self._forward, private.autograd_number(node), key=lambda entry: entry[0])
            # A gradient is added up as soon as it has been made.
            if node.name() != "torch::autograd::AccumulateGrad":
                self._backward_module = self._forward[index][1] if index < len(self._forward) else ()
            return module or self._backward_module, BACKWARD
        self._forward.append((private.next_autograd_number(), module))
        if self._seen.is_stepping:
            return module, OPTIMIZER
        return module, FORWARD if module else None

    def _note_input(self, storage: Any, array: Array, is_read: bool) -> None:
        if array.range in self._seen.inputs:
            return
        is_held = array.on_host and self._seen.may_hold
        self._seen.inputs[array.range] = array._replace(owner=storage) if is_held else array
        if not is_held:
            self._owners[array.range] = weakref.ref(storage)
        if not is_read:
            self._seen.overwritten.add(array.range)
        if array.dtype == self._cast_type:
            self._seen.origins[array.range] = AUTOCAST_COPY

    def _outside_the_capture(
        self, operator: Operator, given: dict[str, Any], call: Callable[[], Any], stream: int, device: int
    ) -> Any:
        """Run an operator whose stream is not capturing, and record it as escaped unless another thread called it."""
        __tracebackhide__ = True
        if not self._is_captured_code() or operator.schema.launches_nothing:
            return call()
        inputs = {storage.data_ptr(): array for value in given.values() for storage, array in _arrays(value)}
        stray, own = None, private.current_stream(self._device)
        before = self._seen.frontier(own)
        if device != self._device:
            stray = OtherDeviceOperator(
                device, self._seen.stack(), {array.address for array in inputs.values() if not array.on_host}
            )
        try:
            if threading.get_ident() == self._thread:
                self._seen.before_stray(stream)
            result = call()
        except Exception:
            self._seen.stray = stray._replace(has_failed=True) if stray else self._seen.stray
            raise
        if stray:
            # A custom operator that lacks a device guard launches into the capture after all.
            if self._seen.frontier(own) == before:
                self._seen.stray = self._seen.stray or stray
            return result
        # An operator may hand back what it was given, which is no new work.
        made = [array for storage, array in _arrays(result) if storage.data_ptr() not in inputs]
        written = [array for key in operator.schema.written(given) for _, array in _arrays(given.get(key))]
        self._seen.first_escape = self._seen.first_escape or self._seen.stack()
        self._seen.escaped += [array for array in made + written if not array.on_host]
        return result


def _block_size(nbytes: int) -> int:
    return -(-nbytes // _BLOCK_UNIT) * _BLOCK_UNIT


def _arrays(value: Any) -> Iterator[tuple[Any, Array]]:
    """Yield the storage and the layout of each tensor in an argument or a result."""
    for tensor in filter(is_tensor, flattened(value)):
        if array := describe(tensor):
            yield array.owner, array._replace(owner=None)
        else:
            yield from _arrays([part for text, part in components(tensor) if text != ".grad"])


def _calling_modules() -> tuple[int, ...]:
    """Return the ids of the modules on the call stack. Module hooks would make torch leave its fast paths."""
    frame, modules = sys._getframe(2).f_back, []
    while frame:
        if frame.f_code is private.module_call.__code__:
            modules.append(id(frame.f_locals["self"]))
        frame = frame.f_back
    return tuple(modules)
