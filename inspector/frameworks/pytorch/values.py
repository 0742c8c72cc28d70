"""Tensors, modules and optimisers among a user's values."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree

from ..values import Array, Step, attributes, extent

_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
_ROWS, _COLUMNS = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
_COMPONENTS = {
    torch.sparse_coo: ("_indices", "_values"),
    **dict.fromkeys((torch.sparse_csr, torch.sparse_bsr), _ROWS),
    **dict.fromkeys((torch.sparse_csc, torch.sparse_bsc), _COLUMNS),
}


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)


def is_module(value: object) -> bool:
    return issubclass(type(value), torch.nn.Module)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Keeps subclasses and modes, which are the user's code, out of what the inspector asks of a tensor."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def describe(tensor: Any, with_owner: bool = True) -> Array | None:
    """None for a tensor with no memory of its own. The owner is the storage: views share it, and it has no history."""
    with torch._C.DisableTorchFunction():
        if tensor.layout is not torch.strided or tensor.is_nested or not (tensor.is_cuda or tensor.is_cpu):
            return None
        try:
            storage = tensor.untyped_storage()
            if not storage.data_ptr():
                return None
        except RuntimeError:
            # A wrapper around other tensors.
            return None
        itemsize, shape = tensor.element_size(), tuple(tensor.shape)
        strides = None if tensor.is_contiguous() else tuple(step * itemsize for step in tensor.stride())
        address, nbytes = tensor.data_ptr(), tensor.numel() * itemsize
        if strides:
            address, nbytes = extent(address, shape, strides, itemsize)
        dtype = str(tensor.dtype).removeprefix("torch.")
        return Array(address, nbytes, dtype, shape, not tensor.is_cuda, storage if with_owner else None, strides)


def components(tensor: Any) -> list[tuple[str, Any]]:
    """The gradient, and the plain tensors that a sparse or nested one is made of; each with its path from here."""
    with torch._C.DisableTorchFunction():
        found = [(".grad", tensor.grad)] if tensor.is_leaf and tensor.grad is not None else []
        methods = (
            ("values",) if tensor.is_nested and tensor.layout is torch.strided else _COMPONENTS.get(tensor.layout, ())
        )
    if methods and type(tensor) in (torch.Tensor, torch.nn.Parameter):
        with unobserved():
            found += [(f".{name}()", getattr(tensor.detach(), name)()) for name in methods]
    return found


def parts(value: Any) -> Iterator[tuple[Step, object]] | None:
    """What is inside a tensor, module or optimiser, under the names that a user would type; None for other values."""
    if is_tensor(value):
        # A wrapper keeps its tensors in attributes, and so do libraries that hang a copy or a gradient on a parameter.
        kept = [(Step(f".{name}", name, True), part) for name, part in attributes(value).items()]
        return iter([*((Step(text), part) for text, part in components(value)), *kept])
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


def holds_autograd_graph(value: Any) -> bool:
    with torch._C.DisableTorchFunction():
        return is_tensor(value) and value.grad_fn is not None


def without_autograd(value: object) -> object:
    """An old `loss` keeps autograd nodes tied to the stream that it ran on, and `backward()` would wait for that."""
    if not any(map(holds_autograd_graph, _pytree.tree_leaves(value))):
        return value
    return _pytree.tree_map(lambda leaf: leaf.detach() if holds_autograd_graph(leaf) else leaf, value)
