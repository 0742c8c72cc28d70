"""The operators of torch that sum with atomics on a GPU. `torch.use_deterministic_algorithms` documents most."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .. import contexts, noise

_SUMS_WITH_ATOMICS = re.compile(
    r"(index_add|scatter_add|bincount|nll_loss2d_forward)_?$|(convolution|_ctc_loss|_embedding_bag_dense)_backward"
    r"|(_scaled_dot_product_|upsample_(linear|bi|tri)|grid_sampler|re(flection|plication)_pad|_?adaptive_).*_backward"
)


def with_noise(op: Any, compute: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    """Return the result of `compute` with noise added.

    An element of `self` that nothing was added to stays as it is.
    """
    is_noisy = contexts.machine.is_noisy and not torch.are_deterministic_algorithms_enabled()
    name = op.overloadpacket.__name__
    if not is_noisy or not _SUMS_WITH_ATOMICS.match(name):
        return compute()
    before = arguments["self"].clone() if "_add" in name else None
    results = compute()
    for result in tree_leaves(results):
        if isinstance(result, torch.Tensor) and result.dtype in (torch.float32, torch.float64):
            noise.add_to(result.detach().numpy(), True if before is None else (result != before).numpy())
    return results
