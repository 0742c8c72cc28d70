"""CUPTI's records of what ran on the GPU: through torch.profiler where torch is loaded, else the cupti extra.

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
    """One kernel, copy or memset that ran. Those of one graph launch have the same `launch`."""

    launch: int
    start_us: float
    duration_us: float
    kind: str
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    # A kernel's: demangled by torch, and as it is by CUPTI.
    name: str = ""
    # Its node's id, with the executable's in the upper half or without. torch gives it from 2.14 on.
    node_id: int | None = None


def recording(records: list[Record]) -> contextlib.AbstractContextManager[None]:
    """Fills `records` when the block ends. Raises ImportError if there is no way to CUPTI."""
    return _through_torch(records) if "torch" in sys.modules else _through_cupti(records)


def _keep_cupti_loaded(cuda_version: str | None) -> None:
    """Before CUDA 12.6, CUPTI crashes if it starts again beside a graph. torch does this only for compiled graphs."""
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
    for event in (each for each in events if each.get("cat") in _TORCH_KINDS):
        about, kind = event["args"], _TORCH_KINDS[event["cat"]]
        grid, block = (tuple(about[key]) if kind == "kernel" else None for key in ("grid", "block"))
        timing = about["correlation"], event["ts"], event["dur"]
        records.append(Record(*timing, kind, grid, block, event["name"], about.get("graph node id")))


@contextlib.contextmanager
def _through_cupti(records: list[Record]) -> Iterator[None]:
    from cupti import cupti

    activity = cupti.ActivityKind
    kinds = {activity.CONCURRENT_KERNEL: "kernel", activity.MEMCPY: "memcpy", activity.MEMSET: "memset"}

    def collect(found: list[Any]) -> None:
        for each in (each for each in found if each.kind in kinds):
            record = Record(each.correlation_id, each.start / 1000, (each.end - each.start) / 1000, kinds[each.kind])
            if record.kind == "kernel":
                grid, block = (tuple(getattr(each, f"{key}_{axis}") for axis in "xyz") for key in ("grid", "block"))
                record = record._replace(grid=grid, block=block, name=each.name)
            records.append(record._replace(node_id=getattr(each, "graph_node_id", None)))

    cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), collect)
    with contextlib.ExitStack() as stack:
        for kind in kinds:
            cupti.activity_enable(kind)
            stack.callback(cupti.activity_disable, kind)
        stack.callback(cupti.activity_flush_all, 1)
        yield
