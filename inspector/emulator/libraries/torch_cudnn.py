"""Replace cuDNN with torch's own kernels or a stand-in. cuDNN has a CUDA runtime built in, and cannot start here.

A program still sees `torch.backends.cudnn.enabled` as on a GPU, and a thread's first use of cuDNN still breaks a
capture.
"""

import contextlib
import math
import struct
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .. import capture
from ..entry_points import uninterrupted
from ..runtime import blas, stand_ins

_is_enabled = True
# torch hands the handle of a thread that has ended to the next thread that needs one.
_spare_handles: list[None] = []
_thread: Any = threading.local()


class _Handle:
    def __init__(self) -> None:
        if uninterrupted(lambda: _spare_handles.pop() if _spare_handles else capture.forbid_unless_relaxed()):
            raise RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED")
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


# Each function tells from an operator's arguments whether a GPU would give the call to cuDNN.
TAKES: dict[str, Callable[[dict[str, Any]], bool]] = {
    "aten::_convolution": _takes_convolution,
    "aten::convolution_backward": _takes_convolution,
    "aten::native_batch_norm": _takes_batch_norm,
    "aten::native_batch_norm_backward": lambda given: given["train"] and _takes_batch_norm(given),
}


def _set_up() -> None:
    if not hasattr(_thread, "handle"):
        _thread.handle = _Handle()


def standing_in(name: str, given: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
    """Return the context manager to put around a call of an operator in `TAKES`."""
    if not _is_enabled or not TAKES[name](given):
        return contextlib.nullcontext()
    _set_up()
    return blas.in_place_of_cudnn()


def _launch(name: str, *tensors: Any) -> None:
    """Launch a kernel that takes one struct, as cuDNN's do. torch_cuda_only.py computes its values."""
    _set_up()
    addresses = [tensor.data_ptr() for tensor in tensors if tensor is not None]
    stream = torch.cuda.current_stream(tensors[0].device).cuda_stream
    packed = struct.pack(f"<{len(addresses)}Q", *addresses)
    with torch.cuda.device(tensors[0].device):
        code = stand_ins.launch_from_python(name, stream, [packed], None)
    if code:
        raise RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED")


def _attention(
    keys: Any, query: Any, key: Any, value: Any, bias: Any, has_sums: bool, dropout_p: float = 0, *_: Any, **__: Any
) -> tuple[Any, ...]:
    # The result's dimensions lie in the order of the query's.
    order = sorted(range(query.dim()), key=lambda axis: -(query.stride(axis) or math.inf))
    out = torch.empty_permuted((*query.shape[:-1], value.size(-1)), order, dtype=query.dtype, device=query.device)
    sums = query.new_empty((*query.shape[:-1], 1), dtype=torch.float32) if has_sums else None
    seed, offset = (query.new_empty((), dtype=torch.int64) for _ in range(2))
    if dropout_p:
        # This kernel carries the generator's state, and advances it.
        seed.random_()
    _launch("emulated_cudnn_sdpa_fprop", query, key, value, bias, out, sums, seed, offset)
    return out, sums, None, None, query.size(-2), key.size(-2), seed, offset, None


def _attention_backward(keys: Any, *arguments: Any, **_: Any) -> tuple[Any, ...]:
    gradients = tuple(map(torch.empty_like, arguments[1:4]))
    _launch("emulated_cudnn_sdpa_bprop", *(value for value in arguments if torch.is_tensor(value)), *gradients)
    return gradients


# These functions replace the operators' CUDA kernels.
KERNELS: dict[str, Callable[..., Any]] = {
    "aten::_scaled_dot_product_cudnn_attention": _attention,
    "aten::_scaled_dot_product_cudnn_attention_backward": _attention_backward,
}
