"""Describe the tensors, modules and optimisers among a user's values."""

import functools
import inspect
import itertools
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import cachetools
import torch

from ...model.roles import Role
from ..values import Array, Hop, PathStep, attribute_step, attributes, by_position, extent, to_instance_dict
from . import private

GRADIENT = PathStep(".grad", via=((getattr, "grad"),), role=Role.GRADIENT, cleared_by="zero_grad")
_ROWS, _COLUMNS = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
_COMPONENTS = {
    torch.sparse_coo: private.COO_COMPONENTS,
    **dict.fromkeys((torch.sparse_csr, torch.sparse_bsr), _ROWS),
    **dict.fromkeys((torch.sparse_csc, torch.sparse_bsc), _COLUMNS),
}


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)


def flattened(value: Any) -> list[Any]:
    """Flatten an operator's argument or result, which may be a list of lists."""
    return [leaf for item in value for leaf in flattened(item)] if type(value) in (list, tuple) else [value]


def is_module(value: object) -> bool:
    return issubclass(type(value), torch.nn.Module)


def describe(tensor: Any, with_owner: bool = True) -> Array | None:
    """Return a tensor's memory, or None if it has none. The owner is the storage, which has no autograd history."""
    with private.no_torch_function():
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
    """Return a tensor's gradient and, if it is sparse or nested, its plain tensors, each with its access path."""
    with private.no_torch_function():
        found = [(".grad", tensor.grad)] if tensor.is_leaf and tensor.grad is not None else []
        methods = (
            ("values",) if tensor.is_nested and tensor.layout is torch.strided else _COMPONENTS.get(tensor.layout, ())
        )
    if methods and not private.NAMES.lacks(private.VALUES) and type(tensor) in (torch.Tensor, torch.nn.Parameter):
        with private.no_torch_function(), private.no_torch_dispatch():
            found += [(f".{name}()", getattr(tensor.detach(), name)()) for name in methods]
    return found


def parts(value: Any) -> Iterator[tuple[PathStep, object]] | None:
    """Return the parts of a tensor, module or optimiser, named as a user would type them, or None for other values."""
    if is_tensor(value):
        return _tensor_parts(value)
    if is_module(value):
        return _module_parts(value, attributes(value))
    return _optimizer_parts(value, attributes(value)) if issubclass(type(value), torch.optim.Optimizer) else None


def _tensor_parts(tensor: Any) -> Iterator[tuple[PathStep, object]]:
    for text, part in components(tensor):
        yield GRADIENT if text == GRADIENT.text else PathStep(text), part
    if type(tensor) is torch.nn.Parameter:
        yield PathStep(".requires_grad", via=((getattr, "requires_grad"),), role=Role.TRAINABLE), tensor.requires_grad
    # A wrapper keeps its tensors in attributes, and so do libraries that hang a copy or a gradient on a parameter.
    yield from ((attribute_step(tensor, name, loose=True), part) for name, part in attributes(tensor).items())


def attribute(value: Any, name: str) -> tuple[PathStep, object] | None:
    if is_tensor(value):
        return (GRADIENT, dict(components(value)).get(GRADIENT.text)) if name == "grad" else None
    state = value.__dict__ if is_module(value) else {}
    group = next((group for group in private.MODULE_PARTS if name in state.get(group, ())), None)
    if group is None or name in state:
        return None
    return _part_step(to_instance_dict(value), group, name), state[group][name]


@functools.lru_cache(maxsize=4096)
def _part_step(to_state: Hop, group: str, name: str) -> PathStep:
    via = (to_state, (dict.__getitem__, group), (dict.__getitem__, name))
    return PathStep(f"[{name}]" if name.isdigit() else f".{name}", via=via)


def items(value: Any) -> dict[str, Any] | None:
    is_container = issubclass(type(value), torch.nn.ModuleList | torch.nn.Sequential | torch.nn.ModuleDict)
    return value.__dict__[private.MODULE_PARTS[-1]] if is_container else None


def hooks_of(module: Any) -> list[tuple[PathStep, object]]:
    to_count = (to_instance_dict(module), (_count_hooks,))
    return [(PathStep("._hooks", "_hooks", True, to_count, True, Role.HOOK_COUNT), _count_hooks(module.__dict__))]


def _module_parts(module: Any, state: dict[str, Any]) -> Iterator[tuple[PathStep, object]]:
    kind: Any = type(module)
    to_state, settings = to_instance_dict(module), _settings_of(kind)
    for group in private.MODULE_PARTS:
        yield from ((_part_step(to_state, group, name), part) for name, part in state.get(group, {}).items())
    for name in (name for name in state if name not in private.MODULE_INTERNALS or name == "training"):
        yield PathStep(f".{name}", name, True, (to_state, (dict.__getitem__, name)), name in settings), state[name]


def _count_hooks(state: dict[str, Any]) -> int:
    return sum(map(len, map(state.get, private.MODULE_HOOKS, itertools.repeat(()))))


@cachetools.cached(weakref.WeakKeyDictionary(), key=lambda kind: kind)
def _settings_of(kind: type) -> set[str]:
    """Return the names used by the forward methods of torch's own classes. The user's methods are traced instead."""
    bases = (base for base in kind.__mro__ if str(base.__module__).startswith("torch."))
    methods = (method for base in bases for name, method in vars(base).items() if name.endswith("forward"))
    return {
        name for method in methods if inspect.isfunction(method) for name in inspect.unwrap(method).__code__.co_names
    }


def _optimizer_parts(optimizer: Any, state: dict[str, Any]) -> Iterator[tuple[PathStep, object]]:
    groups, positions = (
        state.get("param_groups", []),
        {id(parameter): at for at, parameter in enumerate(state.get("state", ()))},
    )
    to_groups = (to_instance_dict(optimizer), (dict.get, "param_groups"))
    to_count = (*to_groups, (list.__len__,))
    yield PathStep("._group_count", "_group_count", True, to_count, True, Role.GROUP_COUNT), len(groups)
    for index, group in enumerate(groups):
        to_group = (*to_groups, (list.__getitem__, index))
        for key in (name for name in group if name != "params"):
            text, to_key = f'.param_groups[{index}]["{key}"]', (*to_group, (dict.get, key))
            yield PathStep(text, key, True, to_key, True, Role.OPTIMIZER_SETTING), group[key]
    for index, parameter in enumerate(parameter for group in groups for parameter in group["params"]):
        for key, part in state["state"].get(parameter, {}).items():
            via = (
                to_instance_dict(optimizer),
                (dict.get, "state"),
                *by_position(positions[id(parameter)]),
                (dict.get, key),
            )
            yield PathStep(f'.state[param {index}]["{key}"]', "state", True, via, True, Role.OPTIMIZER_STATE), part


def parameters_of(optimizer: Any) -> Iterator[tuple[PathStep, Any]]:
    """Yield an optimiser's parameters. `parts` leaves them out, since their names in the model are better."""
    to_groups = (to_instance_dict(optimizer), (dict.get, "param_groups"))
    for index, group in enumerate(optimizer.param_groups):
        for at, parameter in enumerate(group["params"]):
            via = (*to_groups, (list.__getitem__, index), (dict.get, "params"), (operator.getitem, at))
            yield PathStep(f'.param_groups[{index}]["params"][{at}]', via=via), parameter


def pools_of(graph: Any) -> tuple[Any, ...]:
    return tuple(map(tuple, graph.pools() if hasattr(graph, "pools") else [graph.pool()]))


def holds_autograd_graph(value: Any) -> bool:
    with private.no_torch_function():
        return is_tensor(value) and value.grad_fn is not None


def without_autograd(value: object) -> object:
    """Detach a value's tensors. An old `loss` ties autograd nodes to its stream, which `backward()` would wait for."""
    if not any(map(holds_autograd_graph, private.tree_leaves(value))):
        return value
    return private.tree_map(lambda leaf: leaf.detach() if holds_autograd_graph(leaf) else leaf, value)


def weakly(value: Any) -> Callable[[], Any]:
    """Return a getter of the value that gives None once it is dead. A tensor counts as alive while its memory is."""
    if type(value) in (tuple, list):
        kind, parts = type(value), list(map(weakly, value))
        return lambda: None if any(getter() is None for getter in parts) else kind(getter() for getter in parts)
    if not is_tensor(value):
        if not callable(value):
            return lambda: None
        return weakref.WeakMethod(value) if inspect.ismethod(value) else weakref.ref(value)
    itself = weakref.ref(value)
    if describe(value) is None:
        return itself
    with private.no_torch_function():
        storage, layout = weakref.ref(value.untyped_storage()), (value.storage_offset(), value.shape, value.stride())
        dtype, device = value.dtype, value.device

    def again() -> Any:
        if (tensor := itself()) is not None or (memory := storage()) is None:
            return tensor
        return torch.empty(0, dtype=dtype, device=device).set_(memory, *layout)

    return again
