"""cuDNN has a runtime of its own built in and cannot start, so torch's own kernels take its place.

A program still sees its switch as on a GPU, and a thread's first use of it still breaks a capture.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .. import capture
from ..handles import Failure, lock
from ..runtime import blas

_is_enabled = True
# torch hands the handle of a thread that has ended to the next thread that needs one.
_spare_handles: list[None] = []
_thread: Any = threading.local()


class _Handle:
    def __init__(self) -> None:
        with lock:
            try:
                _spare_handles.pop() if _spare_handles else capture.forbid_unless_relaxed()
            except Failure:
                raise RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED") from None
        weakref.finalize(self, _spare_handles.append, None)


def install() -> None:
    cudnn = torch.backends.cudnn
    torch._C._set_cudnn_enabled(False)
    torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled = _get_enabled, _set_enabled
    type(cudnn).enabled = torch.backends.ContextProp(_get_enabled, _set_enabled)
    # A recurrent module would ask cuDNN how to lay its weights out.
    cudnn.m.is_acceptable = lambda tensor: False


def _get_enabled() -> bool:
    return _is_enabled


def _set_enabled(enabled: bool) -> None:
    global _is_enabled
    _is_enabled = enabled


def _takes_convolution(given: dict[str, Any]) -> bool:
    is_depthwise = given["groups"] > 1 and given["groups"] == given["input"].size(1)
    return not is_depthwise and given["input"].numel() > 0


def _takes_batch_norm(given: dict[str, Any]) -> bool:
    weight, batch = given["weight"], given["input"]
    return weight is not None and batch.dim() >= 3 and weight.dtype == torch.float32 and batch.dtype != torch.bfloat16


# Whether a GPU would give the call to cuDNN, by the operator and from its arguments.
TAKES: dict[str, Callable[[dict[str, Any]], bool]] = {
    "aten::_convolution": _takes_convolution,
    "aten::convolution_backward": _takes_convolution,
    "aten::native_batch_norm": _takes_batch_norm,
    "aten::native_batch_norm_backward": lambda given: given["train"] and _takes_batch_norm(given),
}


def set_up() -> None:
    if not hasattr(_thread, "handle"):
        _thread.handle = _Handle()


def standing_in(name: str, given: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
    """Around a call of an operator of `TAKES`."""
    if not _is_enabled or not TAKES[name](given):
        return contextlib.nullcontext()
    set_up()
    return blas.in_place_of_cudnn()
