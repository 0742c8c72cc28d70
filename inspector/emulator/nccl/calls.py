"""NCCL's entry points. calls.c has a few more, and the real library still gives its version and its error strings."""

import ctypes
import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable

from .. import contexts, memory, waits
from ..abi import Code
from ..calls import memory as memory_calls
from ..entry_points import CallT, Int, Out, OutInt, entry
from ..handles import CallError
from ..runtime.calls import enter_primary_context
from ..streams import Stream
from . import deadlocks, joining, kernels, numbers
from .communicators import INVALID_ARGUMENT, UNHANDLED_CUDA_ERROR, Communicator, NcclError, Rendezvous, log
from .operations import NcclOperation

_ID_BYTES, _NO_COLOR, _SCALAR_ON_DEVICE = 128, -1, 0
# These functions are refused, because the real ones would treat our handle as a pointer.
_LACKING = """
    CommGetUniqueId CommGrow CommSuspend CommResume CommMemStats CommQueryProperties GroupSimulateEnd
    CommWindowRegister CommWindowDeregister WinGetUserPtr PutSignal Signal WaitSignal DevCommCreate DevCommDestroy
    GetPeerDevicePointer GetLsaDevicePointer GetLsaMultimemDevicePointer GetMultimemDevicePointer
"""
_reductions = itertools.count(len(numbers.REDUCTIONS))


class _Group:
    """The calls between ncclGroupStart and ncclGroupEnd, which all begin before any of them is waited for."""

    def __init__(self) -> None:
        self.depth = 0
        self.calls: dict[Communicator, list[tuple[NcclOperation, Stream]]] = {}
        self.endings: list[Callable[[], None]] = []


# The key is a thread id. A `threading.local` would not last from one call to the next in torch's own threads.
_groups: defaultdict[int, _Group] = defaultdict(_Group)


def _group() -> _Group:
    return _groups[threading.get_ident()]


def nccl_call(*names: str) -> Callable[[CallT], CallT]:
    return entry(*names, around=_as_nccl)


def _as_nccl(call: Callable[[], None]) -> None:
    enter_primary_context()
    deadlocks.note_caller()
    try:
        call()
        if not _group().depth:
            group = _groups.pop(threading.get_ident())
            for ending in group.endings:
                ending()
            for calls in group.calls.values():
                kernels.launch(calls)
    except NcclError:
        raise
    except CallError as failure:
        sentence = f"NCCL on the emulated device met CUDA_ERROR_{Code(failure.code).name}."
        raise NcclError(sentence, UNHANDLED_CUDA_ERROR) from None


def _check(is_valid: object, what: str) -> None:
    if not is_valid:
        raise NcclError(f"NCCL on the emulated device was given {what}.", INVALID_ARGUMENT)


@nccl_call()
def ncclGroupStart() -> None:
    _group().depth += 1


@nccl_call()
def ncclGroupEnd() -> None:
    if not _group().depth:
        raise NcclError("NCCL on the emulated device was asked to end a group that had not begun.")
    _group().depth -= 1


@nccl_call()
def ncclGetUniqueId(out: int) -> None:
    ctypes.memmove(out, joining.new_id().encode().ljust(_ID_BYTES, b"\0"), _ID_BYTES)


def _join(out: Out, context: contexts.Context, unique_id: str, size: int, rank: int) -> None:
    begun = joining.Joining(context, unique_id, size, rank)

    def finish() -> None:
        try:
            out.set(begun.finish().give_to_caller())
        except NcclError as refusal:
            # torch's new process group leaves the last error out here.
            log.error("%s", refusal.sentence)
            raise

    _group().endings.append(finish)


@nccl_call()
def ncclCommInitRankScalable(out: Out, size: Int, rank: Int, id_count: Int, ids: int) -> None:
    unique_id = ctypes.string_at(ids, _ID_BYTES).partition(b"\0")[0].decode(errors="replace")
    _join(out, contexts.current(), unique_id, size, rank)


@nccl_call()
def ncclCommInitAll(out: int, size: Int, devices: int) -> None:
    unique_id, ordinals = joining.new_id(), (ctypes.c_int * size).from_address(devices)[:] if devices else range(size)
    for rank, context in enumerate([contexts.primary(ordinal) for ordinal in ordinals]):
        _join(Out(out + 8 * rank), context, unique_id, size, rank)


def _subset(parent: Communicator, name: str, ranks: list[int]) -> int:
    addresses = [parent.addresses[rank] for rank in ranks]
    return Communicator(parent.context, f"{parent.key}/{name}", ranks.index(parent.rank), addresses).give_to_caller()


@nccl_call()
def ncclCommSplit(parent: Communicator, color: Int, key: Int, out: Out) -> None:
    parent.check_working()
    number, what = next(parent.children), "ncclCommSplit"
    for peer in range(parent.size):
        parent.post(peer, what, what=what, expects=what, color=color, key=key)

    def finish() -> None:
        waits.until((rendezvous := Rendezvous(parent, what, what, range(parent.size))).is_over)
        if not rendezvous.end():
            parent.check_working()
        keys = {rank: sent.header["key"] for rank, sent in rendezvous.messages.items() if sent.header["color"] == color}
        ranks = sorted(keys, key=lambda rank: (keys[rank], rank))
        out.set(0 if color == _NO_COLOR else _subset(parent, f"{number}.{color}", ranks))

    _group().endings.append(finish)


@nccl_call()
def ncclCommShrink(parent: Communicator, excluded: int, count: Int, out: Out) -> None:
    ranks = sorted(set(range(parent.size)).difference((ctypes.c_int * count).from_address(excluded)))
    _check(parent.rank in ranks, "its own rank to exclude")
    out.set(_subset(parent, f"shrunk {next(parent.children)}", ranks))


@nccl_call()
def ncclCommFinalize(communicator: Communicator) -> None:
    _group().endings.append(communicator.finalize)


@nccl_call()
def ncclCommDestroy(handle: int) -> None:
    if handle:
        (communicator := Communicator.from_handle(handle)).finalize()
        communicator.close("destroyed")
        communicator.destroy()


@nccl_call()
def ncclCommAbort(handle: int) -> None:
    if handle:
        (communicator := Communicator.from_handle(handle)).close("aborted")
        communicator.destroy()


@nccl_call()
def ncclCommRevoke(communicator: Communicator) -> None:
    communicator.close("revoked")


@nccl_call()
def ncclCommCount(communicator: Communicator, out: OutInt) -> None:
    out.set(communicator.size)


@nccl_call()
def ncclCommUserRank(communicator: Communicator, out: OutInt) -> None:
    out.set(communicator.rank)


@nccl_call()
def ncclCommCuDevice(communicator: Communicator, out: OutInt) -> None:
    out.set(communicator.context.device)


@nccl_call()
def ncclCommRegister(communicator: Communicator, address: int, nbytes: int, out: Out) -> None:
    out.set(address)


@nccl_call()
def ncclCommDeregister() -> None:
    """Do nothing, since registering a buffer only affects speed."""


nccl_call("ncclMemAlloc")(memory_calls.cuMemAlloc)
nccl_call("ncclMemFree")(memory_calls.cuMemFree)


def _type(number: int) -> numbers.DataType:
    _check(number in range(len(numbers.TYPES)), f"the unknown type {number}")
    return numbers.TYPES[number]


@nccl_call()
def ncclRedOpCreatePreMulSum(out: OutInt, scalar: int, dtype: Int, residence: Int, communicator: Communicator) -> None:
    size = _type(dtype).size
    fixed = b"" if residence == _SCALAR_ON_DEVICE else ctypes.string_at(scalar, size)
    out.set(number := next(_reductions))
    communicator.factors[number] = lambda: fixed or memory.device_bytes(scalar, size).tobytes()


@nccl_call()
def ncclRedOpDestroy(number: Int, communicator: Communicator) -> None:
    _check(communicator.factors.pop(number, None), f"the unknown reduction {number}")


def _submit(
    kind: str,
    source: int,
    target: int,
    count: int,
    dtype: int,
    op: int | None,
    root: int,
    on: Communicator,
    stream: int,
) -> None:
    on.check_working()
    _check(root in range(on.size), f"rank {root} for {kind} among {on.size} ranks")
    reduction, factor = None, None
    if op is not None:
        factor = on.factors.get(op)
        _check(factor or op in range(len(numbers.REDUCTIONS)), f"the unknown reduction {op}")
        reduction = "premul_sum" if factor else numbers.REDUCTIONS[op]
    operation = NcclOperation(kind, on, source, target, count, _type(dtype), reduction, root, factor)
    # The default stream is that of the communicator's device.
    contexts.replace_current(0, on.context)
    try:
        found = Stream.from_handle(stream)
    finally:
        contexts.replace_current(1)
    _check(found.context.device == on.context.device, "a stream of another device than its communicator's")
    if count or not operation.is_collective:
        _group().calls.setdefault(on, []).append((operation, found))


def _reducing(
    kind: str, source: int, target: int, count: int, dtype: Int, op: Int, on: Communicator, stream: int
) -> None:
    _submit(kind, source, target, count, dtype, op, 0, on, stream)


def _among_all(kind: str, source: int, target: int, count: int, dtype: Int, on: Communicator, stream: int) -> None:
    _submit(kind, source, target, count, dtype, None, 0, on, stream)


def _rooted(
    kind: str, source: int, target: int, count: int, dtype: Int, root: Int, on: Communicator, stream: int
) -> None:
    _submit(kind, source, target, count, dtype, None, root, on, stream)


def _in_place(kind: str, address: int, count: int, dtype: Int, peer: Int, on: Communicator, stream: int) -> None:
    _submit(kind, address, address, count, dtype, None, peer, on, stream)


@nccl_call()
def ncclReduce(
    source: int, target: int, count: int, dtype: Int, op: Int, root: Int, on: Communicator, stream: int
) -> None:
    _submit("reduce", source, target, count, dtype, op, root, on, stream)


def _refuse(name: str) -> None:
    raise NcclError(f"The emulated device has no stand-in for {name}. Check this code on a GPU.")


_OPERATIONS: dict[str, tuple[Callable[..., None], str]] = {
    "ncclAllReduce": (_reducing, "all_reduce"),
    "ncclReduceScatter": (_reducing, "reduce_scatter"),
    "ncclAllGather": (_among_all, "all_gather"),
    "ncclAlltoAll": (_among_all, "all_to_all"),
    "ncclBroadcast": (_rooted, "broadcast"),
    "ncclGather": (_rooted, "gather"),
    "ncclScatter": (_rooted, "scatter"),
    "ncclBcast": (_in_place, "broadcast"),
    "ncclSend": (_in_place, "send"),
    "ncclRecv": (_in_place, "recv"),
}
for _name, (_function, _kind) in _OPERATIONS.items():
    nccl_call(_name)(functools.partial(_function, _kind))
for _name in _LACKING.split():
    nccl_call(f"nccl{_name}")(functools.partial(_refuse, f"nccl{_name}"))
