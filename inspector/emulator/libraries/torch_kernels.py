"""Compute the values of torch's CUDA kernels.

Each operator launches its real kernels with their real arguments, so graphs look as they do on a GPU. Its last kernel
does the work of all: it runs the operator on CPU views of that launch's addresses, with that launch's scalars. The hook
replaces each operator's CUDA kernel in the dispatcher, so it applies to every thread and never to CPU code.
"""

import functools
import importlib
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import wrapt

from ...integrations.pytorch.compiler import hide_from_compiler
from ...integrations.pytorch.dispatch import CANNOT_BE_HOOKED, EMULATORS_KERNELS
from .. import contexts, modules
from ..entry_points import uninterrupted
from ..runtime import locks
from ..streams import Stream
from ..work import Kernel, Memcpy, OperatorPart, Work
from . import inductor, torch_cudnn, torch_edits, torch_jobs, torch_on_cpu, torch_random, torch_solvers
from .torch_calls import EarlierStep, OperatorCall, RegisteredCall, has_cpu_kernel, schema_of

# These operators are written for all devices, but on CUDA they launch kernels themselves or call operators that the CPU
# lacks.
_COMPOSITES = ("copy_", "convolution", "_convolution", "ldexp.Tensor", "ldexp.out", "ldexp_")
# These operators launch no kernel, or do so only through the operators that they call.
_PASSED_OVER = ("empty", "empty_strided", "record_stream", "is_set_to", "_local_scalar_dense", "_fused_sdp_choice")
# NVIDIA's own libraries fail with these errors on the emulated device.
_NO_STAND_IN = re.compile(
    "CUSOLVER_STATUS|when calling `cusparse|CUDNN_STATUS_NOT_INITIALIZED"
    "|CUBLAS_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)(?!.*cublasCreate)"
)
# This matches the dispatcher's dump of an operator that is defined, and whose CUDA kernel was registered from C++.
_IS_COMPILED = re.compile(r"(?ms)^debug: .*^CUDA: registered at [^\n]*?\.(cpp|cc|cxx|cu|h|hpp|cuh):\d")
# A hook is an operator, a dispatch key, and the function that handles its calls.
_Hook = tuple[Any, str, Callable[..., Any]]
_registered_for = torch._C._dispatch_get_registrations_for_dispatch_key
_libraries: list[Any] = []
# These operators with a CUDA kernel have been seen already, whether or not they were hooked.
_known: set[str] = set()


def install() -> None:
    for name in ("c10", "c10_cuda", "torch_cpu", "torch_cuda", "torch_python"):
        locks.yield_gil_in(Path(torch.__file__).with_name("lib") / f"lib{name}.so", name.endswith("cuda"))
    torch_cudnn.install()
    inductor.install()
    torch_jobs.install()
    # The emulated device cannot share expandable segments between processes.
    os.environ.setdefault("TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC", "0")
    _hook("aten", _torchs_operators())
    hide_from_compiler(_call, _hook_extension)
    _known.update(_registered_for("CUDA"))
    wrapt.wrap_function_wrapper(torch._ops._OpNamespace, "__getattr__", _hook_extension)
    wrapt.register_post_import_hook(lambda module: importlib.import_module(".vllm_operators", __package__), "vllm")


def _hook_extension(find: Callable[..., Any], namespace: Any, args: Any, kwargs: Any) -> Any:
    """Hook an extension's operators when Python looks one up, which precedes any call, however it was loaded."""
    __tracebackhide__ = True
    packet = find(*args, **kwargs)
    if namespace.name not in ("aten", "prims"):
        new = [
            name for name in _registered_for("CUDA") if name.startswith(f"{namespace.name}::") and name not in _known
        ]
        _known.update(new)
        # An operator written in Python gets its values from the operators and Triton kernels that it calls.
        if compiled := [name for name in new if _IS_COMPILED.search(torch._C._dispatch_dump(name))]:
            _hook(namespace.name, [(op, "CUDA", _of_extension) for op in _operators(namespace.name, compiled)])
    return packet


def _operators(namespace: str, names: list[str]) -> Iterator[Any]:
    for full_name in dict.fromkeys(names):
        prefix, _, rest = full_name.partition("::")
        name, _, overload = rest.partition(".")
        if prefix == namespace and name not in _PASSED_OVER and full_name != CANNOT_BE_HOOKED:
            op = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
            if not op.is_view and torch.Tag.inplace_view not in op.tags and name not in ("set_", "resize_"):
                yield op


def _torchs_operators() -> Iterator[_Hook]:
    for key in torch_on_cpu.OTHER_LAYOUTS:
        operators = filter(torch_on_cpu.computes_on_other_layout, _operators("aten", _registered_for(key)))
        yield from ((op, key, _on_other_layout) for op in operators)
    for op in _operators("aten", [*_registered_for("CUDA"), *(f"aten::{name}" for name in _COMPOSITES)]):
        if torch_on_cpu.changes_layout(op):
            yield op, "CUDA", _on_other_layout
        else:
            yield op, "CUDA", _in_place_of_cudnn if op.name() in torch_cudnn.TAKES else _on_dense


def _hook(namespace: str, hooks: Iterable[_Hook]) -> None:
    _libraries.append(library := torch.library.Library(namespace, "IMPL"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op, key, dispatch in hooks:
            kernel = torch_cudnn.KERNELS.get(op.name()) or torch.library.get_kernel(op, key).call_boxed
            EMULATORS_KERNELS[op.name(), key] = ours = functools.partial(_call, dispatch, op, kernel)
            library.impl(op, ours, key, with_keyset=True, allow_override=True)


def _call(dispatch: Callable[..., Any], op: Any, kernel: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    try:
        with torch._C.DisableTorchFunction():
            return dispatch(op, functools.partial(schema_of(op).call, kernel, keys, args, kwargs), args, kwargs)
    except RuntimeError as error:
        if not _NO_STAND_IN.search(str(error)):
            raise
    # This is raised outside the handler, since the library's own error would be mistaken for a missing warm-up.
    where = " inside a graph" if torch._C._cuda_isCurrentStreamCapturing() else ""
    raise NotImplementedError(
        f"The emulated device cannot run {op.overloadpacket}{where}: it has no stand-in for that part of cuSOLVER, "
        "cuSPARSE, cuBLAS or cuDNN. Check this code on a GPU."
    )


def _on_other_layout(op: Any, launch: Callable[[], Any], args: Any, kwargs: Any) -> Any:
    """Run an operator on sparse, quantised or nested tensors.

    In a capture, only the operators on their dense parts compute.
    """
    __tracebackhide__ = True
    return launch() if torch._C._cuda_isCurrentStreamCapturing() else torch_on_cpu.run(op, args, kwargs, False)


def _in_place_of_cudnn(op: Any, launch: Callable[[], Any], args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    with torch_cudnn.standing_in(op.name(), schema_of(op).by_name(args, kwargs)):
        return _on_dense(op, launch, args, kwargs)


def _of_extension(op: Any, launch: Callable[[], Any], args: Any, kwargs: Any) -> Any:
    """Run an extension's operator.

    If it has no stand-in, torch's operators inside it compute, and its own kernels do not.
    """
    __tracebackhide__ = True
    if op._schema.name in modules.operators or has_cpu_kernel(op):
        return _on_dense(op, launch, args, kwargs)
    outer = contexts.thread.unregistered_operator
    try:
        contexts.thread.unregistered_operator = op._schema.name
        return launch()
    finally:
        contexts.thread.unregistered_operator = outer


def _on_dense(op: Any, launch: Callable[[], Any], args: Any, kwargs: Any) -> Any:
    """Launch an operator's real kernels, and attach its computation to the last of them."""
    __tracebackhide__ = True
    is_registered = bool(modules.operators) and op._schema.name in modules.operators
    if not is_registered and torch_on_cpu.is_needed_for(op) and not torch._C._cuda_isCurrentStreamCapturing():
        return torch_on_cpu.run(op, args, kwargs, True)
    if torch_on_cpu.is_needed_for(op) and torch_solvers.stands_in_for(op):
        launch = functools.partial(torch_solvers.launch, op, args, kwargs)
    is_transfer = op is torch.ops.aten.copy_.default and not _is_copy_on_device(*args[:2])
    if is_transfer or contexts.thread.launches is not None:
        return launch()
    state = torch_random.state_before(op, args, kwargs)
    launches: list[tuple[Stream, Work]] = []
    try:
        contexts.thread.launches = launches
        result = launch()
    finally:
        contexts.thread.launches = None
    if any(isinstance(work, Kernel) for _, work in launches):
        call = (RegisteredCall if is_registered else OperatorCall)(op, args, kwargs, result)
        uninterrupted(functools.partial(_give_values, launches, call, state))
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
        revise = functools.partial(torch_edits.revised, call)
        for _, work in launches:
            work.part_of = OperatorPart(revise, work, computes=work is last)
    else:
        call.random_state = state
        ticket = stream.enqueue(last)
        # A copy between devices has made the other's stream wait for this kernel, which was not yet queued.
        for other in {later for later, _ in launches[position:]} - {stream}:
            other.enqueue(Work(), [ticket])
