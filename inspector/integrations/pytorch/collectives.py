"""Describe torch.distributed's collectives, and report when a rank joins a job or destroys a group."""

import contextlib
import hashlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from ...model.collectives import Collective, Group
from ..events import WorkEvents, wrapped
from ..library import RankStore
from . import hooks, private
from .hooks import Operator
from .values import flattened

# Each operator's kind, and which of its arguments has the same size on every rank.
_OPERATORS = {
    f"c10d.{name}": (kind, argument)
    for kind, argument, names in (
        ("all_reduce", 0, "allreduce_ allreduce_coalesced_"),
        ("all_gather", 0, "allgather_ _allgather_base_ allgather_coalesced_ allgather_into_tensor_coalesced_"),
        ("reduce_scatter", 1, "reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_"),
        ("all_to_all", None, "alltoall_ alltoall_base_"),
        ("broadcast", 0, "broadcast_"),
        ("reduce", 0, "reduce_"),
        ("gather", 1, "gather_ gather_into_tensor_"),
        ("scatter", 0, "scatter_"),
        ("barrier", None, "barrier"),
        ("send", 0, "send"),
        ("recv", 0, "recv_"),
    )
    for name in names.split()
}
# Each group's description and its ranks in its own order, or None if it is not NCCL's.
_described: "weakref.WeakKeyDictionary[Any, tuple[Group, list[int]] | None]" = weakref.WeakKeyDictionary()


def _describe_group(process_group: Any) -> tuple[Group, list[int]] | None:
    """Return a group and its ranks, or None if it is not NCCL's or is unknown to torch.distributed."""
    if process_group not in _described:
        try:
            ranks, backends = dist.get_process_group_ranks(process_group), dist.get_backend_config(process_group)
        except (KeyError, ValueError):
            return None
        _described[process_group] = (Group.of(process_group.group_name, ranks), ranks) if "nccl" in backends else None
    return _described[process_group]


def rank_store_of(group: Group | None) -> RankStore | None:
    known = (candidate for candidate, found in _described.items() if found and found[0] == group)
    process_group = next(known, None) if group else dist.group.WORLD
    return None if process_group is None else RankStore(private.store_of_group(process_group), process_group.size())


def describe(operator: Operator, given: dict[str, Any]) -> Collective | None:
    if operator.name not in _OPERATORS:
        return None
    if not (found := _describe_group(process_group := dist.ProcessGroup.unbox(given["process_group"]))):
        return None
    (kind, argument), (group, ranks) = _OPERATORS[operator.name], found
    tensors = [] if argument is None else list(flattened(given[operator.schema.names[argument]]))
    elements = sum(tensor.numel() for tensor in tensors) if tensors else None
    dtype = str(tensors[0].dtype).removeprefix("torch.") if tensors else None
    details = [dist.ReduceOp.RedOpType(given["reduce_op"].op()).name.lower()] if "reduce_op" in given else []
    if "root_rank" in given:
        details.append(f"root {ranks[given['root_rank']]}")
    own = ranks[process_group.rank()]
    route = None
    if kind == "send":
        route = own, ranks[given["dst"]]
    elif kind == "recv":
        route = ranks[given["src"]], own
    return Collective(kind, elements, dtype, group, ", ".join(details), route)


def _world_of(process_group: Any) -> str:
    """Return a job's id, a hash of its rendezvous, which every rank can compute without communication."""
    store = private.store_of_group(process_group)
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    place = getattr(store, "port", None) or getattr(store, "path", "")
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
    return hashlib.sha256(os.fsencode(f"{place} {attempt}")).hexdigest()[:12]


@contextlib.contextmanager
def watching_ranks(events: WorkEvents) -> Iterator[None]:
    def callback(operator: Operator, given: dict[str, Any]) -> None:
        with events.shield, private.no_torch_function():
            if not torch.cuda.is_current_stream_capturing() and (collective := describe(operator, given)):
                stream = None if given.get("async_op", True) else private.current_stream(private.current_device())
                events.collective_launching(collective, stream)

    def set_default_group(method: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
        method(*args, **kwargs)
        with events.shield:
            if (world := dist.group.WORLD) is not None:
                events.joined(_world_of(world), world.rank(), world.size())

    def shutdown(method: Callable[..., None], process_group: Any, args: Any, kwargs: Any) -> None:
        __tracebackhide__ = True
        if found := _describe_group(process_group):
            events.destroying_group(found[0])
        method(*args, **kwargs)
        _described.pop(process_group, None)

    if not dist.is_available() or private.NAMES.lacks(private.RANKS):
        yield
        return
    with (
        hooks.intercepting_collectives(callback),
        wrapped(dist.distributed_c10d, **{private.DEFAULT_GROUP_SETTER: set_default_group}),
        wrapped(dist.ProcessGroup, shutdown=shutdown),
    ):
        yield
