"""Collect CUPTI's activity records, through torch.profiler if torch is loaded, or else through the cupti extra.

CUPTI takes one subscriber, and once torch.profiler has run no other can subscribe, so torch goes first.
"""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .library import release_of

_TORCH_KINDS = {"kernel": "kernel", "gpu_memcpy": "memcpy", "gpu_memset": "memset"}
_BUFFER_BYTES = 8 << 20


class Record(NamedTuple):
    """One kernel, memcpy or memset that ran. Records of the same graph launch share `launch`."""

    launch: int
    start_us: float
    duration_us: float
    kind: str
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    # The kernel's name, which torch demangles and CUPTI does not.
    name: str = ""
    # The node's id, with or without the executable's id in the upper half. torch gives it from 2.14 on.
    node_id: int | None = None


def recording(records: list[Record]) -> contextlib.AbstractContextManager[None]:
    """Fill `records` when the block ends. Raise ImportError if CUPTI is not available."""
    return _through_torch(records) if "torch" in sys.modules else _through_cupti(records)


def _keep_cupti_loaded(cuda_version: str | None) -> None:
    """Prevent CUPTI's teardown: before CUDA 12.6 it crashes on restart beside a graph.

    torch takes this precaution only for compiled graphs.
    """
    if cuda_version and release_of(cuda_version) < (12, 6):
        os.environ.update(TEARDOWN_CUPTI="0", DISABLE_CUPTI_LAZY_REINIT="1")


@contextlib.contextmanager
def _through_torch(records: list[Record]) -> Iterator[None]:
    import torch
    from torch import profiler

    _keep_cupti_loaded(torch.version.cuda)
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        yield
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(str(path := Path(folder, "trace.json")))
        events = json.loads(path.read_text())["traceEvents"]
    for event in events:
        if event.get("cat") not in _TORCH_KINDS:
            continue
        about, kind = event["args"], _TORCH_KINDS[event["cat"]]
        grid, block = (tuple(about[key]) if kind == "kernel" else None for key in ("grid", "block"))
        launch, start, duration = about["correlation"], event["ts"], event["dur"]
        records.append(Record(launch, start, duration, kind, grid, block, event["name"], about.get("graph node id")))


@contextlib.contextmanager
def _through_cupti(records: list[Record]) -> Iterator[None]:
    from cupti import cupti

    activity = cupti.ActivityKind
    kinds = {activity.CONCURRENT_KERNEL: "kernel", activity.MEMCPY: "memcpy", activity.MEMSET: "memset"}

    def collect(found: list[Any]) -> None:
        for entry in (entry for entry in found if entry.kind in kinds):
            record = Record(
                entry.correlation_id, entry.start / 1000, (entry.end - entry.start) / 1000, kinds[entry.kind]
            )
            if record.kind == "kernel":
                grid, block = (tuple(getattr(entry, f"{key}_{axis}") for axis in "xyz") for key in ("grid", "block"))
                record = record._replace(grid=grid, block=block, name=entry.name)
            records.append(record._replace(node_id=getattr(entry, "graph_node_id", None)))

    cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), collect)
    with contextlib.ExitStack() as stack:
        for kind in kinds:
            cupti.activity_enable(kind)
            stack.callback(cupti.activity_disable, kind)
        stack.callback(cupti.activity_flush_all, 1)
        yield
