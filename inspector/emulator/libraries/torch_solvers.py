"""torch's dense linear algebra inside a capture, where cuSOLVER cannot start. One kernel stands in for its work."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..runtime import stand_ins

# These operators leave their status on the GPU, so they can be captured.
_CAPTURABLE = (
    "linalg_inv_ex",
    "linalg_cholesky_ex",
    "linalg_lu_factor_ex",
    "linalg_lu_solve",
    "_linalg_solve_ex",
    "linalg_solve_triangular",
)
# These operators read their status on the host.
_WAITING = ("_linalg_svd", "_linalg_eigh", "linalg_eig", "linalg_lstsq", "cholesky")


def stands_in_for(op: Any) -> bool:
    return op.overloadpacket.__name__ in (*_CAPTURABLE, *_WAITING)


def launch(op: Any, args: Any, kwargs: Any) -> Any:
    """Launch the stand-in kernel, and return the operator's results, which have no values yet."""
    __tracebackhide__ = True
    operands = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    device = operands[0].device
    stream = torch.cuda.current_stream(device)
    if op.overloadpacket.__name__ in _WAITING or kwargs.get("check_errors"):
        # Calling the base class makes the stack show the wait as it would from torch's C++.
        torch._C._CudaStreamBase.synchronize(stream)
    given = [kwargs[argument.name] for argument in op._schema.arguments if argument.is_out]
    meta_args, meta_kwargs = tree_map_only(
        torch.Tensor, lambda tensor: torch.empty_like(tensor, device="meta"), (args, kwargs)
    )
    layouts = tree_leaves(op(*meta_args, **meta_kwargs))
    results = [tensor.resize_(layout.shape) for tensor, layout in zip(given, layouts, strict=False)]
    results = results or [torch.empty_like(layout, device=device) for layout in layouts]
    addresses: list[int | bytes] = [tensor.data_ptr() for tensor in (*operands, *results)]
    with torch.cuda.device(device):
        if stand_ins.launch_from_python("emulated_cusolver", stream.cuda_stream, addresses, None):
            raise RuntimeError("cusolver error: CUSOLVER_STATUS_EXECUTION_FAILED")
    return tuple(results) if results[1:] else results[0]
