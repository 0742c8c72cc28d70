"""What in torch code a capture refuses, told from the operator and its operands; and finding that in an eager run."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ...model.facts import Blocker
from . import hooks, private
from .hooks import Operator
from .values import describe, flattened, is_tensor
from .waits import CHECK_ON_HOST, reporting, waits_for_gpu

_COPIES = ("aten._to_copy", "aten.copy_")


def cause(operator: Operator, given: dict[str, Any]) -> Blocker:
    """Of an operator that waited for the GPU, or that failed in a capture."""
    tensors = flattened([*given.values()])
    tensors, name = [each for each in tensors if is_tensor(each)], operator.name.removeprefix("aten.")
    on_host, masks = [each for each in tensors if each.is_cpu], [each for each in tensors if each.dtype is torch.bool]
    if operator.name in CHECK_ON_HOST:
        # The check of a status is told which function it is for.
        name = str(given.get("api_name") or name).removeprefix("torch.").lstrip("_").replace("linalg_", "linalg.")
        return Blocker("status" if hasattr(torch.linalg, f"{name.removeprefix('linalg.')}_ex") else "solver", name)
    if torch.Tag.data_dependent_output in operator.tags:
        kind, operands = "anomaly check" if masks and _is_engine_checking_for_nans() else "read", tensors
    elif operator.name in _COPIES:
        is_upload = given.get("src", given["self"]).is_cpu
        kind, operands = "upload" if is_upload else "download", [given.get("src", given["self"])]
    elif masks and operator.is_aten and type(given.get("indices")) is list:
        kind, operands = "mask", masks
    elif torch.Tag.dynamic_output_shape in operator.tags and type(given.get("indices")) is not list:
        kind, operands = "shape", tensors
    elif any(each.dim() for each in on_host):
        kind, operands = "host operand", on_host
    else:
        kind, operands = "inner wait", []
    array = describe(operands[0], with_owner=False) if operands else None
    return Blocker(kind, name, array.address if array else None)


def _is_engine_checking_for_nans() -> bool:
    is_backward = private.is_in_backward()
    return is_backward and torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled()


class _Finder:
    def __init__(self, stream: int, report: Callable[[Blocker], None]) -> None:
        self._report, self._thread = report, threading.get_ident()
        # The streams that a capture would have reached, and the events that were recorded on them.
        self._streams, self._events = {stream}, set[int]()

    def _is_the_runs(self) -> bool:
        return threading.get_ident() == self._thread or private.is_in_backward()

    def around(self, operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        __tracebackhide__ = True
        if not on_gpu or not self._is_the_runs() or operator.schema.launches_nothing:
            return call()
        inner: list[bool] = []
        try:
            return hooks.call_hearing_inner_operators(call, lambda *heard: inner.append(waits_for_gpu(*heard[:2])))
        finally:
            with private.no_torch_function():
                if any(inner) or waits_for_gpu(operator, given) or _copies_pageable_memory(operator, given):
                    self._report(cause(operator, given))
                elif torch.cuda.current_stream().cuda_stream not in self._streams:
                    is_backward = private.is_in_backward()
                    self._report(Blocker("old autograd" if is_backward else "other stream", operator.name))

    def waited(self) -> None:
        if self._is_the_runs():
            self._report(Blocker("wait"))

    def synchronized(self, stream: int | None = None) -> None:
        pass

    def event_recorded(self, event: int, stream: int) -> None:
        self._events.add(event) if stream in self._streams else self._events.discard(event)

    def event_awaited(self, event: int, stream: int | None = None) -> None:
        # The default stream can never join a capture.
        self._streams.update([stream] if stream and event in self._events else [])

    def stepping(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not all(group.get("capturable", True) for group in optimizer.param_groups):
            self._report(Blocker("optimizer"))


def _copies_pageable_memory(operator: Operator, given: dict[str, Any]) -> bool:
    source: Any = given.get("src", given.get("self")) if operator.name in _COPIES else None
    return is_tensor(source) and source.is_cpu and not source.is_pinned()


def _as_if_capturing() -> bool:
    """Libraries avoid their own waits in a capture. torch would only raise where this run is to go on."""
    return not str(sys._getframe(2).f_globals.get("__name__")).startswith("torch.")


@contextlib.contextmanager
def finding_blockers(stream: int, report: Callable[[Blocker], None]) -> Iterator[None]:
    finder = _Finder(stream, report)
    with (
        hooks.listening(finder.around),
        register_optimizer_step_pre_hook(finder.stepping),
        mock.patch.object(torch.cuda.graphs, private.CAPTURE_PROBE, _as_if_capturing),
        reporting(finder, finder.waited),
    ):
        yield
