"""Explain why a capture refuses a torch operator, and find such operators in an eager run."""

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
    """Explain an operator that waited for the GPU or failed in a capture."""
    name = operator.name.removeprefix("aten.")
    tensors = [value for value in flattened([*given.values()]) if is_tensor(value)]
    on_host = [tensor for tensor in tensors if tensor.is_cpu]
    masks = [tensor for tensor in tensors if tensor.dtype is torch.bool]
    if operator.name in CHECK_ON_HOST:
        # `_linalg_check_errors` gets the name of the calling function as `api_name`.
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
    elif any(tensor.dim() for tensor in on_host):
        kind, operands = "host operand", on_host
    else:
        kind, operands = "inner wait", []
    array = describe(operands[0], with_owner=False) if operands else None
    return Blocker(kind, name, array.address if array else None)


def _is_engine_checking_for_nans() -> bool:
    is_backward = private.is_in_backward()
    return is_backward and torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled()


class _BlockerFinder:
    """A listener that reports the operators and waits of an eager run that a capture would refuse."""

    def __init__(self, stream: int, report: Callable[[Blocker], None]) -> None:
        self._report, self._thread = report, threading.get_ident()
        # The streams that a capture would have reached, and the events that were recorded on them.
        self._streams, self._events = {stream}, set[int]()

    def _is_run_thread(self) -> bool:
        return threading.get_ident() == self._thread or private.is_in_backward()

    def around(self, operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        __tracebackhide__ = True
        if not on_gpu or not self._is_run_thread() or operator.schema.launches_nothing:
            return call()
        inner: list[bool] = []
        try:
            return hooks.call_reporting_inner_operators(call, lambda *event: inner.append(waits_for_gpu(*event[:2])))
        finally:
            with private.no_torch_function():
                if any(inner) or waits_for_gpu(operator, given) or _copies_pageable_memory(operator, given):
                    self._report(cause(operator, given))
                elif torch.cuda.current_stream().cuda_stream not in self._streams:
                    is_backward = private.is_in_backward()
                    self._report(Blocker("old autograd" if is_backward else "other stream", operator.name))

    def waited(self) -> None:
        if self._is_run_thread():
            self._report(Blocker("wait"))

    def synchronized(self, stream: int | None = None) -> None:
        pass

    def event_recorded(self, event: int, stream: int) -> None:
        if stream in self._streams:
            self._events.add(event)
        else:
            self._events.discard(event)

    def event_awaited(self, event: int, stream: int | None = None) -> None:
        # The default stream can never join a capture.
        if stream and event in self._events:
            self._streams.add(stream)

    def stepping(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not all(group.get("capturable", True) for group in optimizer.param_groups):
            self._report(Blocker("optimizer"))


def _copies_pageable_memory(operator: Operator, given: dict[str, Any]) -> bool:
    source: Any = given.get("src", given.get("self")) if operator.name in _COPIES else None
    return is_tensor(source) and source.is_cpu and not source.is_pinned()


def _as_if_capturing() -> bool:
    """Tell other libraries that a capture is on, so that they avoid their waits. torch itself would only raise."""
    return not str(sys._getframe(2).f_globals.get("__name__")).startswith("torch.")


@contextlib.contextmanager
def finding_blockers(stream: int, report: Callable[[Blocker], None]) -> Iterator[None]:
    finder = _BlockerFinder(stream, report)
    with (
        hooks.listening(finder.around),
        register_optimizer_step_pre_hook(finder.stepping),
        mock.patch.object(torch.cuda.graphs, private.CAPTURE_PROBE, _as_if_capturing),
        reporting(finder, finder.waited),
    ):
        yield
