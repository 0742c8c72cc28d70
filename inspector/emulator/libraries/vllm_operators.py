"""torch versions of the compiled operators that vLLM's dense models call. No other file knows about vLLM."""

from typing import Any

import torch
import torch.nn.functional as F

from .. import modules


def _normalized(wide: Any, weight: Any, epsilon: float, dtype: Any) -> Any:
    rows = (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + epsilon)).to(dtype)
    return rows if weight is None else rows * weight


def rms_norm(out: Any, rows: Any, weight: Any, epsilon: float) -> None:
    out.copy_(_normalized(rows.float(), weight, epsilon, out.dtype))


def fused_add_rms_norm(rows: Any, residual: Any, weight: Any, epsilon: float) -> None:
    residual.add_(rows)
    rows.copy_(_normalized(residual.float(), weight, epsilon, rows.dtype))


def silu_and_mul(out: Any, rows: Any) -> None:
    gate, up = rows.chunk(2, -1)
    out.copy_(F.silu(gate) * up)


def rotary_embedding(
    positions: Any, query: Any, key: Any, head_size: int, table: Any, is_neox: bool, offset: int, inverse: bool
) -> None:
    """Rotate the query and key in place. Each row of the table has a position's cosines, then its sines."""
    cos, sin = table[positions.long()].unsqueeze(-2).float().chunk(2, -1)
    sin = -sin if inverse else sin
    for rows in (query,) if key is None else (query, key):
        part = rows.view(*positions.shape, -1, head_size)[..., offset : offset + table.size(1)]
        x, y = part.chunk(2, -1) if is_neox else (part[..., ::2], part[..., 1::2])
        x[...], y[...] = x * cos - y * sin, y * cos + x * sin


def vocab_parallel_embedding(
    out: Any, ids: Any, weight: Any, start: int, end: int, padding: int, added_start: int, added_end: int
) -> None:
    """Look up the tokens in this rank's two vocabulary ranges, which padding rows separate. Other tokens get zeros."""
    is_own, is_added = (start <= ids) & (ids < end), (added_start <= ids) & (ids < added_end)
    rows = torch.where(is_added, ids - added_start + (end - start) + padding, (ids - start) * is_own)
    out.copy_(torch.where((is_own | is_added)[:, None], weight[rows], 0))


for _function in (rms_norm, fused_add_rms_norm, silu_and_mul, rotary_embedding, vocab_parallel_embedding):
    # A function that the program registered takes precedence.
    modules.operators.setdefault(f"_C::{_function.__name__}", _function)
