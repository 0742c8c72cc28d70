"""Launch a communicator's operations as NCCL does: one kernel, and in a graph also event nodes and a user object."""

import struct

from .. import capture, work
from ..abi import MemoryType
from ..computations import Computation, Launch, PendingWork
from ..contexts import Context
from ..graphs import Edge, UserObject
from ..runtime import stand_ins
from ..streams import Stream
from .communicators import Communicator, NcclError
from .operations import NcclOperation

_ARGUMENT_BYTES = 4096
# NCCL makes the rest out of sends and receives. Whatever the reduction, the kernel is named for the sum.
_KERNELS = {
    "all_reduce": "AllReduce_Sum_{}_RING_LL",
    "reduce": "Reduce_Sum_{}_RING_LL",
    "reduce_scatter": "ReduceScatter_Sum_{}_RING_LL",
    "all_gather": "AllGather_RING_LL",
    "broadcast": "Broadcast_RING_LL",
}
_MANGLED_TYPES = {"float16": "6__half", "float32": "f", "float64": "d", "bfloat16": "13__nv_bfloat16"}
_MANGLED_TYPES |= {"float8_e4m3": "13__nv_fp8_e4m3", "float8_e5m2": "13__nv_fp8_e5m2"}


class _Exchange(Computation):
    """The work of one NCCL kernel.

    A group's operations run concurrently, and none writes if the ranks disagree on any.
    """

    def __init__(self, name: str, operations: list[NcclOperation]) -> None:
        super().__init__(name)
        self._operations, self._communicator = operations, operations[0].communicator

    def run(self, launch: Launch) -> None:
        raise NotImplementedError

    def perform(self, launch: Launch) -> PendingWork | None:
        if self._communicator.failure:
            self._communicator.check_replayable()
            return None
        waiting = [operation.begin() for operation in self._operations]

        def finish() -> None:
            agreements = [rendezvous.end() for rendezvous in waiting]
            if all(agreements):
                for operation, rendezvous in zip(self._operations, waiting, strict=True):
                    operation.finish([rendezvous.messages[peer].payload for peer in sorted(rendezvous.messages)])

        return PendingWork(lambda: all(rendezvous.is_over() for rendezvous in waiting), finish)


class _ReleaseCommunicator(work.Work):
    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator

    def run(self, context: Context) -> None:
        self._communicator.captured_kernels -= 1


def launch(calls: list[tuple[NcclOperation, Stream]]) -> None:
    """Launch one communicator's operations as one kernel on the first stream.

    The other streams are ordered around it.
    """
    communicator = calls[0][0].communicator
    if communicator.size == 1:
        for operation, stream in calls:
            if operation.is_collective:
                _launch_alone(operation, stream)
        calls = [(operation, stream) for operation, stream in calls if not operation.is_collective]
        if not calls:
            return
    first, *others = dict.fromkeys(stream for _, stream in calls)
    if any(other.capture is not first.capture for other in others):
        raise NcclError("The emulated device refused a group whose streams are not all in one capture, as NCCL does.")
    for other in others:
        _wait_for(other, first)
    operations = [operation for operation, _ in calls]
    if current := capture.capture_of(first):
        _capture(_kernel(operations), communicator, first, current)
    else:
        communicator.serial_event.tickets = [first.enqueue(_kernel(operations), communicator.serial_event.tickets)]
    for other in others:
        _wait_for(first, other)


def _wait_for(earlier: Stream, later: Stream) -> None:
    capture.record_event(event := capture.Event(earlier.context, 0), earlier)
    capture.wait_event(later, event)


def _kernel(operations: list[NcclOperation]) -> work.Kernel:
    first = operations[0]
    name = "ncclDevKernel_" + _KERNELS.get(first.kind, "SendRecv").format(first.dtype.in_kernel_name)
    pointers = b"".join(struct.pack("<QQ", operation.source, operation.target) for operation in operations)
    symbol = f"_Z{len(name)}{name}24ncclDevKernelArgsStorageILm{_ARGUMENT_BYTES}EE"
    return stand_ins.kernel(
        symbol, [pointers[:_ARGUMENT_BYTES].ljust(_ARGUMENT_BYTES, b"\0")], _Exchange(name, operations)
    )


def _capture(kernel: work.Kernel, communicator: Communicator, stream: Stream, current: capture.Capture) -> None:
    """Add a kernel to a capture.

    The first waits for the serial event, and each is followed by a record that the next joins.
    """
    graph, event = current.graph, communicator.serial_event
    before = communicator.last_captured.get(current) or graph.add(work.EventWait(event.handle))
    stream.frontier = [*stream.frontier, before]
    capture.submit(stream, kernel)
    communicator.last_captured[current] = graph.add(work.EventRecord(event.handle), [(stream.frontier[0], Edge())])
    communicator.captured_kernels += 1
    graph.retain(user_object := UserObject(_ReleaseCommunicator(communicator), 0))
    user_object.serial_event = event


def _launch_alone(operation: NcclOperation, stream: Stream) -> None:
    """Launch a collective of one rank, for which NCCL only scales or copies and adds nothing else to a graph."""
    source, target = operation.source, operation.target
    if operation.factor or (operation.reduction == "avg" and operation.dtype.is_float):
        kind = _MANGLED_TYPES.get(operation.dtype.name, "h")
        symbol = f"_ZN12_GLOBAL__N_113oneRankReduceI13FuncPreMulSumI{kind}EEEvPvS{3 if len(kind) == 1 else 4}_mmb"
        capture.submit(stream, stand_ins.kernel(symbol, [target, source], _Exchange("oneRankReduce", [operation])))
    elif source != target:
        capture.submit(
            stream, work.Memcpy.linear(target, MemoryType.UNIFIED, source, MemoryType.UNIFIED, operation.nbytes)
        )
