"""CPU forms of the operators that torch has only for CUDA, or that take other arguments there.

Each function takes its operator's arguments by name, and a `generator` if it draws random numbers. A None in a result
leaves that output unchanged.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from .torch_random import generator_at

aten = torch.ops.aten


def _keep_mask(like: Any, dropout_p: float, generator: Any) -> Any:
    return torch.rand(like.shape, generator=generator) >= dropout_p


def _dropout(input: Any, p: float, train: bool | None, generator: Any) -> tuple[Any, Any]:
    if train is False:
        return input, torch.ones_like(input)
    mask = _keep_mask(input, p, generator)
    return input * mask * (1 / (1 - p) if p < 1 else 0), mask


def _attend(
    query: Any, key: Any, value: Any, bias: Any, dropout_p: float, diagonal: int | None, scale: Any, rng: Any
) -> Any:
    """Return attention's output and logsumexp. With a `diagonal`, query i sees only the keys up to i + diagonal."""
    if (groups := query.size(1) // key.size(1)) > 1:
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    scores = query @ key.mT * (1 / math.sqrt(query.size(-1)) if scale is None else scale)
    if bias is not None:
        scores = scores + bias
    if diagonal is not None:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1 + diagonal), -math.inf)
    # A row that is masked throughout gives zeros.
    weights = aten._safe_softmax(scores, -1)
    if dropout_p:
        weights = weights * _keep_mask(weights, dropout_p, rng) / (1 - dropout_p)
    return weights @ value, scores.logsumexp(-1)


def _gradients(function: Callable[..., Any], inputs: list[Any], *outer: Any) -> list[Any]:
    """Return the gradient of `function` for each input, or None for an input that is None."""
    leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in inputs]
    with torch.enable_grad():
        found = iter(torch.autograd.grad(function(*leaves), [leaf for leaf in leaves if leaf is not None], outer))
    return [None if leaf is None else next(found) for leaf in leaves]


def _philox(generator: Any) -> Any:
    return torch.tensor(generator.philox, dtype=torch.uint64)


def _flash_attention(
    query: Any,
    key: Any,
    value: Any,
    generator: Any,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Any = None,
    **_: Any,
) -> tuple[Any, ...]:
    diagonal = key.size(-2) - query.size(-2) if is_causal else None
    out, logsumexp = _attend(query, key, value, None, dropout_p, diagonal, scale, generator)
    return out, logsumexp, None, None, None, None, _philox(generator)


def _efficient_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_bias: Any,
    generator: Any,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Any = None,
    **_: Any,
) -> tuple[Any, ...]:
    out, logsumexp = _attend(query, key, value, attn_bias, dropout_p, 0 if is_causal else None, scale, generator)
    logsumexp = logsumexp.masked_fill(logsumexp.isneginf(), 0)
    padded = F.pad(logsumexp, (0, -logsumexp.size(-1) % 32), value=math.inf)
    return out, padded, *_philox(generator).view(torch.int64)


def _cudnn_attention(**given: Any) -> tuple[Any, ...]:
    out, padded, seed, offset = _efficient_attention(**given)
    return out, padded[..., : out.size(-2)], None, None, None, None, seed, offset


def _attention_backward(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float,
    philox_seed: Any,
    philox_offset: Any,
    attn_bias: Any = None,
    is_causal: bool = False,
    scale: Any = None,
    is_flash: bool = False,
    **rest: Any,
) -> list[Any]:
    # Flash attention has the offset beside the seed.
    state = [*philox_seed.flatten().tolist(), *philox_offset.flatten().tolist()][:2] if dropout_p else (0, 0)
    diagonal = None
    if is_causal:
        diagonal = key.size(-2) - query.size(-2) if is_flash else 0

    def attend(q: Any, k: Any, v: Any, bias: Any) -> Any:
        return _attend(q, k, v, bias, dropout_p, diagonal, scale, generator_at(*state))[0]

    return _gradients(attend, [query, key, value, attn_bias], rest.get("grad_out", rest.get("grad_out_")))


def _softmax(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_cpu(**given: Any) -> Any:
        return function(given["self"], given["dim"])

    return on_cpu


def _rms_norm(input: Any, normalized_shape: list[int], weight: Any, eps: float | None) -> tuple[Any, Any]:
    dims = tuple(range(-len(normalized_shape), 0))
    rstd = (input.square().mean(dims, keepdim=True) + (torch.finfo(input.dtype).eps if eps is None else eps)).rsqrt()
    return input * rstd if weight is None else input * rstd * weight, rstd


def _rms_norm_backward(grad_out: Any, input: Any, normalized_shape: list[int], rstd: Any, weight: Any, **_: Any) -> Any:
    normalized, scaled = input * rstd, grad_out if weight is None else grad_out * weight
    along = (normalized * scaled).mean(tuple(range(-len(normalized_shape), 0)), keepdim=True)
    return (scaled - normalized * along) * rstd, (grad_out * normalized).reshape(-1, *normalized_shape).sum(0)


def _log_sigmoid_backward(**given: Any) -> Any:
    return given["grad_output"] * (-given["self"]).sigmoid()


def _embedding_bag(weight: Any, per_sample_weights: Any = None, **rest: Any) -> Any:
    """Compute in float64, because the CPU's float32 fast path leaves out what the backward pass needs."""
    scales = None if per_sample_weights is None else per_sample_weights.double()
    return aten._embedding_bag(weight.double(), per_sample_weights=scales, **rest)


def _lstm_cell(input_gates: Any, hidden_gates: Any, cx: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    gates = input_gates + hidden_gates + (0 if input_bias is None else input_bias + hidden_bias)
    i, f, g, o = (gate.tanh() if n == 2 else gate.sigmoid() for n, gate in enumerate(gates.chunk(4, 1)))
    cy = f * cx + i * g
    return o * cy.tanh(), cy, torch.cat([i, f, g, o], 1)


def _lstm_cell_backward(grad_hy: Any, grad_cy: Any, cx: Any, cy: Any, workspace: Any, has_bias: bool) -> Any:
    (i, f, g, o), squashed = workspace.chunk(4, 1), cy.tanh()
    grad_hy, grad_cy = (0 if grad is None else grad for grad in (grad_hy, grad_cy))
    cell = grad_hy * o * (1 - squashed**2) + grad_cy
    parts = cell * g * i * (1 - i), cell * cx * f * (1 - f), cell * i * (1 - g**2), grad_hy * squashed * o * (1 - o)
    gates = torch.cat(parts, 1)
    return gates, cell * f, gates.sum(0)


def _gru_cell(input_gates: Any, hidden_gates: Any, hx: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    if input_bias is not None:
        input_gates, hidden_gates = input_gates + input_bias, hidden_gates + hidden_bias
    (input_r, input_z, input_n), (hidden_r, hidden_z, hidden_n) = input_gates.chunk(3, 1), hidden_gates.chunk(3, 1)
    r, z = (input_r + hidden_r).sigmoid(), (input_z + hidden_z).sigmoid()
    n = (input_n + r * hidden_n).tanh()
    return n + z * (hx - n), torch.cat([r, z, n, hx, hidden_n], 1)


def _gru_cell_backward(grad_hy: Any, workspace: Any, has_bias: bool) -> Any:
    r, z, n, hx, hidden_n = workspace.chunk(5, 1)
    grad_n = grad_hy * (1 - z) * (1 - n**2)
    grad_r, grad_z = grad_n * hidden_n * r * (1 - r), grad_hy * (hx - n) * z * (1 - z)
    inputs, hidden = torch.cat([grad_r, grad_z, grad_n], 1), torch.cat([grad_r, grad_z, grad_n * r], 1)
    return inputs, hidden, grad_hy * z, inputs.sum(0), hidden.sum(0)


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "native_dropout": _dropout,
    "_scaled_dot_product_flash_attention": _flash_attention,
    "_scaled_dot_product_flash_attention_backward": functools.partial(_attention_backward, is_flash=True),
    "_scaled_dot_product_cudnn_attention": _cudnn_attention,
    "_scaled_dot_product_cudnn_attention_backward": _attention_backward,
    "_scaled_dot_product_efficient_attention": _efficient_attention,
    "_scaled_dot_product_efficient_attention_backward": _attention_backward,
    "_softmax": _softmax(torch.softmax),
    "_log_softmax": _softmax(torch.log_softmax),
    "_fused_rms_norm": _rms_norm,
    "_fused_rms_norm_backward": _rms_norm_backward,
    "log_sigmoid_backward": _log_sigmoid_backward,
    "_embedding_bag": _embedding_bag,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_gru_cell_backward": _gru_cell_backward,
}


def replacement(op: Any) -> Callable[..., Any] | None:
    def with_output_type(out_dtype: Any, out: Any = None, **operands: Any) -> Any:
        return op.overloadpacket(**operands)

    name, _, overload = op.__name__.partition(".")
    is_product = name in ("mm", "bmm", "addmm", "baddbmm") and overload.startswith("dtype")
    return with_output_type if is_product else _REPLACEMENTS.get(name)
