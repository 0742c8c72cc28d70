"""Give torch's CUDA kernels values.

Each operator launches its real kernels with their real arguments, so graphs look as they do on a GPU. The last of them
then stands for all: it runs the operator on CPU views of the addresses, and with the scalars, of that launch.
The hook is each operator's CUDA kernel, so it serves every thread, and CPU code never meets it.
"""

import functools
import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import wrapt
from torch.utils._pytree import tree_leaves, tree_map_only

from ...frameworks.pytorch.compiler import hide_from_compiler
from ...frameworks.pytorch.dispatch import CANNOT_BE_HOOKED
from .. import contexts
from ..entry_points import uninterrupted
from ..streams import Stream
from ..work import Kernel, Memcpy, Work
from . import torch_cudnn, torch_random
from .torch_calls import EarlierStep, OperatorCall, on_cpu, schema_of

# Written for all devices, but on CUDA they launch kernels themselves, or lead to operators that the CPU lacks.
_COMPOSITES = ("copy_", "convolution", "_convolution", "ldexp.Tensor", "ldexp.out", "ldexp_")
# These launch no kernel, or only through the operators that they call.
_PASSED_OVER = ("empty", "empty_strided", "record_stream", "is_set_to", "_local_scalar_dense", "_fused_sdp_choice")
# They read a result back half way, or need a library that cannot start. `index` does so only through `nonzero`.
_READS_BACK = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)
_CPU_ALONE = (
    "histc",
    "mode",
    "linalg_",
    "_linalg_",
    "_fft_",
    "cholesky",
    "_cholesky",
    "segment_reduce",
    "_segment_reduce",
    "triangular_solve",
    "geqrf",
    "ormqr",
)
_libraries: list[Any] = []


def install() -> None:
    torch_cudnn.install()
    torch.backends.cuda.enable_cudnn_sdp(False)
    # Sharing them between processes would ask NVML, which is not there.
    os.environ.setdefault("TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC", "0")
    wrapt.register_post_import_hook(_configure_inductor, "torch._inductor.config")
    _hook_operators("aten", _COMPOSITES)
    wrapt.register_post_import_hook(lambda module: _hook_operators("torchvision"), "torchvision")


def _configure_inductor(config: Any) -> None:
    # Worker processes would have no device, and the static launcher hides which source a kernel has.
    config.compile_threads, config.use_static_cuda_launcher = 1, False
    # Choosing by timing would be slow, and the times mean nothing.
    config.triton.autotune_pointwise = config.dynamic_scale_rblock = False


def _operators(namespace: str, also: tuple[str, ...]) -> Iterator[Any]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    for full_name in dict.fromkeys([*names, *(f"{namespace}::{name}" for name in also)]):
        prefix, _, rest = full_name.partition("::")
        name, _, overload = rest.partition(".")
        if prefix == namespace and name not in _PASSED_OVER and full_name != CANNOT_BE_HOOKED:
            op = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
            if not op.is_view and torch.Tag.inplace_view not in op.tags and name not in ("set_", "resize_"):
                yield op


def _hook_operators(namespace: str, also: tuple[str, ...] = ()) -> None:
    _libraries.append(library := torch.library.Library(namespace, "IMPL"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op in _operators(namespace, also):
            dispatch = _dispatch_for_cudnn if op.name() in torch_cudnn.TAKES else _dispatch
            hook = functools.partial(dispatch, op, torch.library.get_kernel(op, "CUDA"))
            library.impl(op, hook, "CUDA", with_keyset=True, allow_override=True)
    hide_from_compiler(_dispatch, _dispatch_for_cudnn)


def _dispatch_for_cudnn(op: Any, kernel: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction(), torch_cudnn.standing_in(op.name(), schema_of(op).by_name(args, kwargs)):
        return _dispatch(op, kernel, keys, *args, **kwargs)


def _dispatch(op: Any, kernel: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        if _runs_on_cpu_alone(op) and not torch._C._cuda_isCurrentStreamCapturing():
            return _run_on_cpu_alone(op, args, kwargs)
        is_transfer = op is torch.ops.aten.copy_.default and not _is_copy_on_device(*args[:2])
        if is_transfer or contexts.thread.launches is not None:
            return schema_of(op).call(kernel.call_boxed, keys, args, kwargs)
        state = torch_random.state_before(op, args, kwargs)
        launches: list[tuple[Stream, Work]] = []
        try:
            contexts.thread.launches = launches
            result = schema_of(op).call(kernel.call_boxed, keys, args, kwargs)
        finally:
            contexts.thread.launches = None
        if any(isinstance(work, Kernel) for _, work in launches):
            uninterrupted(functools.partial(_give_values, launches, OperatorCall(op, args, kwargs, result), state))
        return result


def _is_copy_on_device(target: Any, source: Any) -> bool:
    return target.is_cuda and isinstance(source, torch.Tensor) and source.is_cuda


def _give_values(launches: list[tuple[Stream, Work]], call: OperatorCall, state: torch_random.State | None) -> None:
    kernels = [(index, stream, work) for index, (stream, work) in enumerate(launches) if isinstance(work, Kernel)]
    position, stream, last = kernels[-1]
    for _, _, earlier in kernels[:-1]:
        earlier.computation = EarlierStep(call)
    last.computation = call
    if stream.capture:
        call.random_state = torch_random.captured_state(call.op, [work for _, _, work in kernels])
        call.later_copies = [work for _, work in launches[position:] if isinstance(work, Memcpy)]
    else:
        call.random_state = state
        stream.enqueue(last)


@functools.cache
def _runs_on_cpu_alone(op: Any) -> bool:
    name = op.overloadpacket.__name__
    is_named = name.startswith(_CPU_ALONE) and name not in ("linalg_vector_norm", "linalg_cross")
    return is_named or name == "nms" or (any(tag in op.tags for tag in _READS_BACK) and name != "index")


def _run_on_cpu_alone(op: Any, args: Any, kwargs: Any) -> Any:
    """The copies wait for the stream, as the operator itself would have."""
    outer = contexts.thread.launches
    try:
        contexts.thread.launches = None
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        copies = {id(tensor): tensor.cpu() for tensor in tensors}
        originals = {id(copies[id(tensor)]): tensor for tensor in tensors}

        def returned(value: Any) -> Any:
            if id(value) not in originals:
                return value.cuda()
            target = originals[id(value)]
            return target.copy_(value) if target.shape == value.shape else target.set_(value.cuda())

        given = tree_map_only(torch.Tensor, lambda tensor: copies[id(tensor)], (args, kwargs))
        return tree_map_only(torch.Tensor, returned, on_cpu(op)(*given[0], **given[1]))
    finally:
        contexts.thread.launches = outer
