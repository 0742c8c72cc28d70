"""A tool that runs a graph's collectives on one rank alone would hang, so the ranks must all ask for it."""

import hashlib
import itertools
import time
from collections.abc import Generator, Iterable

from .. import integrations
from ..driver import memory
from ..errors import InspectorError
from ..integrations.library import Meeting
from ..model.collectives import Collective, Group
from ..model.nodes import Node
from ..model.snapshot import Snapshot

PATIENCE_SECONDS = 15
_POLL_SECONDS = 0.005
# By what was asked for, the first round that this rank does not know to be over.
_rounds: dict[tuple[Group | None, str], int] = {}


def has_collectives(nodes: Iterable[Node]) -> bool:
    return any(each.get("library") == "NCCL" or "collectives" in each for each in nodes)


def reaches_other_processes(snapshot: Snapshot, device: int) -> bool:
    """Whether it may wait for or write to another process, as a custom all-reduce over CUDA IPC does.

    Such memory is on another device, and no array of this process owns it.
    """
    if any(node.get("operator", "").startswith(("symm_mem.", "_C_custom_ar.")) for node in snapshot.nodes):
        return True
    unowned = (buffer for buffer in snapshot.buffers if buffer.space == "device" and not buffer.dtype)
    allocations = (memory.allocation_at(buffer.address) for buffer in unowned)
    return any(allocation and not allocation.on_host and allocation.device != device for allocation in allocations)


def meet_for(what: str, nodes: list[Node], *arguments: object) -> Generator[float, None, None]:
    """Returns once every rank of those nodes' groups has asked for the same. Raises on all that came, if not."""
    groups: dict[Group | None, list[Collective]] = {}
    for node in (each for each in nodes if has_collectives([each])):
        if "collectives" not in node:
            groups[None] = []
        for collective in node.get("collectives", ()):
            groups.setdefault(collective.group, []).extend([collective] * (not collective.route))
    for group, collectives in sorted(groups.items(), key=lambda each: repr(each[0])):
        meeting = next(filter(None, (library.meeting_of(group) for library in integrations.loaded())), None)
        label = hashlib.sha256(repr((what, arguments, collectives)).encode()).hexdigest()[:16]
        if meeting is None or not (yield from _all_come(meeting, group, label)):
            ranks = f"every rank of {group}" if group else "every rank of torch.distributed"
            raise InspectorError(
                f"{what} stopped, because this graph has collectives and would hang. It needs {ranks} to do the "
                f"same within {PATIENCE_SECONDS} s."
            )


def _all_come(meeting: Meeting, group: Group | None, label: str) -> Generator[float, None, bool]:
    """The first word on a round stands, so the ranks agree even if one comes just as another gives up."""
    keys = (
        (number, f"cudagraph-inspector/{label}/{number}") for number in itertools.count(_rounds.get((group, label), 0))
    )
    number, key = next(each for each in keys if not meeting.store.check([each[1]]))
    _rounds[group, label], deadline = number + 1, time.monotonic() + PATIENCE_SECONDS
    is_last = meeting.store.add(f"{key}/came", 1) == meeting.size
    try:
        while not is_last and not meeting.store.check([key]) and time.monotonic() < deadline:
            yield _POLL_SECONDS
    finally:
        word = meeting.store.compare_set(key, "", "go" if is_last else "stop")
    return word == b"go"
