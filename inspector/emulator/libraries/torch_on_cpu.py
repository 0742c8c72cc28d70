"""Operators that run on CPU copies of their tensors and launch no kernel, which is possible only outside a capture."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .. import contexts
from ..abi import Code
from . import torch_indices
from .torch_calls import on_cpu, schema_of

# Operators with these tags read a result back half way. `index` does so only through `nonzero`.
_READS_BACK = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)
# These operators also read a result back, or need a library that cannot start.
_BY_NAME = re.compile(
    r"(histc|mode|nms|geqrf|ormqr|triangular_solve|_?segment_reduce|_?cholesky|_?linalg_(?!vector_norm|cross))"
)
_MAKES_OTHER_LAYOUT = re.compile(r"_to_sparse|quantize_per|_make_per_|_nested_tensor_from_mask|_nested_from_padded")
# These dispatch keys are for tensors that are more than an address, a shape and strides.
OTHER_LAYOUTS = ("SparseCUDA", "SparseCsrCUDA", "QuantizedCUDA", "NestedTensorCUDA")
# These operators create, describe or move such a tensor, through operators on its dense parts.
_STRUCTURAL = re.compile(
    r"_?empty|new_empty|copy_|_to_copy|clone|detach|_?resize|sparse_resize|set_|record_stream|q_per_channel|alias"
    r"|_coalesced_|_sparse_\w+_tensor|_nested_(tensor_s|get_|view_)|_?pin_memory|zeros$"
)
# The keys are the dtypes' names in torch's error messages.
_NARROW = {"BFloat16": torch.bfloat16, "Half": torch.float16}


@functools.cache
def changes_layout(op: Any) -> bool:
    return bool(_MAKES_OTHER_LAYOUT.match(op.overloadpacket.__name__))


@functools.cache
def is_needed_for(op: Any) -> bool:
    """Tell whether the operator must run on CPU copies even for dense tensors."""
    name = op.overloadpacket.__name__
    return bool(_BY_NAME.match(name)) or (any(tag in op.tags for tag in _READS_BACK) and name != "index")


def computes_on_other_layout(op: Any) -> bool:
    gives_tensors = any("Tensor" in str(returned.type) for returned in op._schema.returns)
    return gives_tensors and not _STRUCTURAL.match(op.overloadpacket.__name__)


def run(op: Any, args: Any, kwargs: Any, is_dense: bool) -> Any:
    """Run the operator on CPU copies. Copying waits for the stream, as the operator itself would have."""
    outer = contexts.thread.launches
    try:
        contexts.thread.launches = None
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        device = next((tensor.device.index for tensor in tensors if tensor.is_cuda), torch.cuda.current_device())
        copies = {id(tensor): tensor.cpu() for tensor in tensors}
        originals = {id(copies[id(tensor)]): tensor for tensor in tensors}

        def given(value: Any) -> Any:
            return torch.device("cpu") if isinstance(value, torch.device) else copies.get(id(value), value)

        def returned(value: Any) -> Any:
            if id(value) not in originals:
                return value.cuda(device)
            target = originals[id(value)]
            if target.layout is not torch.strided:
                return target.resize_as_sparse_(value := value.cuda(device)).copy_(value)
            return (
                target.copy_(value)
                if target.is_nested or target.shape == value.shape
                else target.set_(value.cuda(device))
            )

        args, kwargs = tree_map(given, (args, kwargs))
        if not torch_indices.are_in_bounds(op, schema_of(op).by_name(args, kwargs)):
            contexts.primary(device).fault = Code.ILLEGAL_ADDRESS
            torch.cuda.synchronize(device)
        return tree_map_only(torch.Tensor, returned, _compute(op, on_cpu(op) if is_dense else op, args, kwargs))
    finally:
        contexts.thread.launches = outer


def _compute(op: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call the operator, and retry in float32 if the CPU lacks a half-precision form that a GPU has."""
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        narrow = next((dtype for name, dtype in _NARROW.items() if name in str(error)), None)
        # A GPU has no half-precision linear algebra either.
        if narrow is None or op._schema.is_mutable or re.search("linalg|cholesky|solve|qr", op.name()):
            raise

    def converted(values: Any, old: Any, new: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda leaf: leaf.to(new) if leaf.dtype == old else leaf, values)

    args, kwargs = converted((args, kwargs), narrow, torch.float32)
    return converted(function(*args, **kwargs), torch.float32, narrow)
