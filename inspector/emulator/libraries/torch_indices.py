"""Bounds checks for the indices that torch's CPU operators do not check, and where a bad index would crash Python."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

# A bounds function yields index tensors, each with its lowest allowed value and the first value that is too large.
_Bounds = Callable[[dict[str, Any]], Iterator[tuple[Any, int, int]]]


def _pooling(dimensions: int) -> _Bounds:
    def bounds(given: dict[str, Any]) -> Iterator[tuple[Any, int, int]]:
        yield given["indices"], 0, math.prod(given["self"].shape[-dimensions:])

    return bounds


def _embedding_backward(given: dict[str, Any]) -> Iterator[tuple[Any, int, int]]:
    yield given["indices"], 0, given["num_weights"]


def _bags(given: dict[str, Any]) -> Iterator[tuple[Any, int, int]]:
    rows = given["num_weights"] if "num_weights" in given else len(given["weight"])
    yield given["indices"], 0, rows
    yield given.get("offsets"), 0, given["indices"].numel() + 1
    if "grad" in given:
        yield given["offset2bag"], 0, len(given["grad"])
    if given.get("mode") == 2:
        # An empty bag has no maximum.
        yield given.get("maximum_indices"), -1, rows


def _ctc(given: dict[str, Any]) -> Iterator[tuple[Any, int, int]]:
    targets, lengths = given["targets"], given["target_lengths"]
    yield torch.as_tensor(given["input_lengths"]), 0, len(given["log_probs"]) + 1
    yield torch.as_tensor(lengths), 0, targets.size(-1) + 1
    # The padding of a row is never read.
    rows = [targets[: sum(lengths)]] if targets.dim() == 1 else [targets[n, :end] for n, end in enumerate(lengths)]
    for row in rows:
        yield row, 0, given["log_probs"].size(-1)


def _segments(given: dict[str, Any]) -> Iterator[tuple[Any, int, int]]:
    end, lengths = given["data"].size(given.get("axis", 0)) + 1, given.get("lengths")
    yield given.get("offsets"), 0, end
    yield lengths, 0, end
    yield None if lengths is None else lengths.sum(-1), 0, end


def _regions(given: dict[str, Any]) -> Iterator[tuple[Any, int, int]]:
    yield given["rois"][:, 0], 0, given["batch_size"] if "batch_size" in given else len(given["input"])
    if "argmax" in given:
        yield given["argmax"], -1, given["height"] * given["width"]


_BOUNDS: dict[str, _Bounds] = {
    **{
        name: _pooling(n)
        for n in (2, 3)
        for name in (
            f"max_pool{n}d_with_indices_backward",
            f"adaptive_max_pool{n}d_backward",
            f"fractional_max_pool{n}d_backward",
        )
    },
    "embedding_dense_backward": _embedding_backward,
    "_embedding_bag": _bags,
    "_embedding_bag_forward_only": _bags,
    "_embedding_bag_backward": _bags,
    "_embedding_bag_dense_backward": _bags,
    "_embedding_bag_per_sample_weights_backward": _bags,
    "segment_reduce": _segments,
    "_segment_reduce_backward": _segments,
    "_ctc_loss": _ctc,
    "_ctc_loss_backward": _ctc,
    **{
        form.format(name): _regions
        for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
        for form in ("{}", "_{}_backward")
    },
}


def _sparse(given: dict[str, Any]) -> Iterator[tuple[Any, int, int]]:
    for tensor in (value for value in given.values() if isinstance(value, torch.Tensor)):
        if tensor.layout is torch.sparse_coo:
            yield from ((row, 0, size) for row, size in zip(tensor._indices(), tensor.shape, strict=False))
        elif tensor.layout is torch.sparse_csr:
            yield tensor.crow_indices(), 0, tensor._nnz() + 1
            yield tensor.col_indices(), 0, tensor.size(tensor.crow_indices().dim())
        elif tensor.layout is torch.sparse_csc:
            yield tensor.ccol_indices(), 0, tensor._nnz() + 1
            yield tensor.row_indices(), 0, tensor.size(tensor.ccol_indices().dim() - 1)


def are_in_bounds(op: Any, arguments: dict[str, Any]) -> bool:
    bounds = _BOUNDS.get(op.overloadpacket.__name__, _sparse)(arguments)
    return all(values is None or ((least <= values) & (values < end)).all() for values, least, end in bounds)
