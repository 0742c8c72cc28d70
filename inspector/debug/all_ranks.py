"""Make all ranks agree before a tool runs, since running a graph's collectives on one rank alone would hang."""

import hashlib
import itertools
import time
from collections.abc import Generator, Iterable

from .. import integrations
from ..driver import memory
from ..errors import InspectorError
from ..integrations.library import RankStore
from ..model.collectives import Collective, Group
from ..model.nodes import Node
from ..model.snapshot import Snapshot

PATIENCE_SECONDS = 15
_POLL_SECONDS = 0.005
# Maps each group and request to the first round that this rank has not seen finish.
_rounds: dict[tuple[Group | None, str], int] = {}


def has_collectives(nodes: Iterable[Node]) -> bool:
    return any(node.get("library") == "NCCL" or "collectives" in node for node in nodes)


def reaches_other_processes(snapshot: Snapshot, device: int) -> bool:
    """Tell whether the graph may wait for or write to another process, as a custom all-reduce over CUDA IPC does.

    Such memory is on another device, and no array of this process owns it.
    """
    if any(node.get("operator", "").startswith(("symm_mem.", "_C_custom_ar.")) for node in snapshot.nodes):
        return True
    unowned = (buffer for buffer in snapshot.buffers if buffer.space == "device" and not buffer.dtype)
    allocations = (memory.allocation_at(buffer.address) for buffer in unowned)
    return any(allocation and not allocation.on_host and allocation.device != device for allocation in allocations)


def wait_for_ranks(what: str, nodes: list[Node], *arguments: object) -> Generator[float, None, None]:
    """Wait until every rank of the nodes' groups has made the same request. On a timeout, all waiting ranks raise."""
    groups: dict[Group | None, list[Collective]] = {}
    for node in nodes:
        if not has_collectives([node]):
            continue
        if "collectives" not in node:
            groups[None] = []
        for collective in node.get("collectives", ()):
            in_group = groups.setdefault(collective.group, [])
            if not collective.route:
                in_group.append(collective)
    for group, collectives in sorted(groups.items(), key=lambda item: repr(item[0])):
        meeting = next(filter(None, (library.rank_store_of(group) for library in integrations.loaded())), None)
        label = hashlib.sha256(repr((what, arguments, collectives)).encode()).hexdigest()[:16]
        if meeting is None or not (yield from _all_arrive(meeting, group, label)):
            ranks = f"every rank of {group}" if group else "every rank of torch.distributed"
            raise InspectorError(
                f"{what} stopped, because this graph has collectives and would hang. It needs {ranks} to do the "
                f"same within {PATIENCE_SECONDS} s."
            )


def _all_arrive(meeting: RankStore, group: Group | None, label: str) -> Generator[float, None, bool]:
    """Tell whether all ranks arrived.

    The first verdict stored for a round wins, so the ranks agree even if one arrives just as another gives up.
    """
    for number in itertools.count(_rounds.get((group, label), 0)):
        key = f"cudagraph-inspector/{label}/{number}"
        if not meeting.store.check([key]):
            break
    _rounds[group, label] = number + 1
    deadline = time.monotonic() + PATIENCE_SECONDS
    is_last = meeting.store.add(f"{key}/came", 1) == meeting.size
    try:
        while not is_last and not meeting.store.check([key]) and time.monotonic() < deadline:
            yield _POLL_SECONDS
    finally:
        verdict = meeting.store.compare_set(key, "", "go" if is_last else "stop")
    return verdict == b"go"
