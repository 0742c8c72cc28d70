"""Tensors, modules and optimisers among a user's values."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree

from ..values import Array, Step, attributes, extent

_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)


def is_module(value: object) -> bool:
    return issubclass(type(value), torch.nn.Module)


def describe(tensor: Any, with_owner: bool = True) -> Array:
    """The owner is the storage: views share it, and it holds no autograd graph. Raises for tensors without one."""
    with torch._C.DisableTorchFunction():
        itemsize, shape = tensor.element_size(), tuple(tensor.shape)
        strides = None if tensor.is_contiguous() else tuple(step * itemsize for step in tensor.stride())
        address, nbytes = tensor.data_ptr(), tensor.numel() * itemsize
        if strides:
            address, nbytes = extent(address, shape, strides, itemsize)
        owner, dtype = tensor.untyped_storage() if with_owner else None, str(tensor.dtype).removeprefix("torch.")
        return Array(address, nbytes, dtype, shape, not tensor.is_cuda, owner, strides)


def parts(value: Any) -> Iterator[tuple[Step, object]] | None:
    """What is inside a tensor, module or optimiser, under the names that a user would type; None for other values."""
    if is_tensor(value):
        return iter([(Step(".grad"), value.grad)] if value.is_leaf and value.grad is not None else [])
    if is_module(value):
        return _module_parts(attributes(value))
    return _optimizer_parts(attributes(value)) if issubclass(type(value), torch.optim.Optimizer) else None


def _module_parts(state: dict[str, Any]) -> Iterator[tuple[Step, object]]:
    for group in ("_parameters", "_buffers", "_modules"):
        for name, part in state.get(group, {}).items():
            yield Step(f"[{name}]" if name.isdigit() else f".{name}"), part
    yield Step(".training"), state.get("training")
    yield from ((Step(f".{name}", name, True), part) for name, part in state.items() if name not in _MODULE_INTERNALS)


def _optimizer_parts(state: dict[str, Any]) -> Iterator[tuple[Step, object]]:
    groups = state.get("param_groups", [])
    for index, group in enumerate(groups):
        yield from ((Step(f'.param_groups[{index}]["{key}"]'), group[key]) for key in group if key != "params")
    for index, parameter in enumerate(parameter for group in groups for parameter in group["params"]):
        for key, part in state["state"].get(parameter, {}).items():
            yield Step(f'.state[param {index}]["{key}"]'), part


def containers(value: Any) -> list[Any]:
    """The dictionaries in which a module or optimiser keeps what a run may replace."""
    if is_tensor(value):
        return []
    state = vars(value)
    if is_module(value):
        return [state, state["_parameters"], state["_buffers"]]
    return [state["state"], *state["state"].values(), *state["param_groups"]]


def holds_autograd_graph(value: Any) -> bool:
    return is_tensor(value) and value.grad_fn is not None


def without_autograd(value: object) -> object:
    """An old `loss` keeps autograd nodes tied to the stream that it ran on, and `backward()` would wait for that."""
    if not any(map(holds_autograd_graph, _pytree.tree_leaves(value))):
        return value
    return _pytree.tree_map(lambda leaf: leaf.detach() if holds_autograd_graph(leaf) else leaf, value)
