"""Tensors, modules and optimisers among a user's values."""

import contextlib
import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...model.roles import Role
from ..values import Array, Hop, Step, attribute_step, attributes, by_position, extent, to_instance_dict
from . import private

GRADIENT = Step(".grad", via=((getattr, "grad"),), role=Role.GRADIENT, cleared_by="zero_grad")
_ROWS, _COLUMNS = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
_COMPONENTS = {
    torch.sparse_coo: private.COO_COMPONENTS,
    **dict.fromkeys((torch.sparse_csr, torch.sparse_bsr), _ROWS),
    **dict.fromkeys((torch.sparse_csc, torch.sparse_bsc), _COLUMNS),
}


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)


def flattened(value: Any) -> list[Any]:
    """An operator's argument or result, which may be a list of lists."""
    return [leaf for each in value for leaf in flattened(each)] if type(value) in (list, tuple) else [value]


def is_module(value: object) -> bool:
    return issubclass(type(value), torch.nn.Module)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Keeps subclasses and modes, which are the user's code, out of what the inspector asks of a tensor."""
    with private.no_torch_function(), private.no_torch_dispatch():
        yield


def describe(tensor: Any, with_owner: bool = True) -> Array | None:
    """None for a tensor with no memory of its own. The owner is the storage: views share it, and it has no history."""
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
    """The gradient, and the plain tensors that a sparse or nested one is made of; each with its path from here."""
    with private.no_torch_function():
        found = [(".grad", tensor.grad)] if tensor.is_leaf and tensor.grad is not None else []
        methods = (
            ("values",) if tensor.is_nested and tensor.layout is torch.strided else _COMPONENTS.get(tensor.layout, ())
        )
    if methods and not private.NAMES.lacks(private.VALUES) and type(tensor) in (torch.Tensor, torch.nn.Parameter):
        with unobserved():
            found += [(f".{name}()", getattr(tensor.detach(), name)()) for name in methods]
    return found


def parts(value: Any) -> Iterator[tuple[Step, object]] | None:
    """What is inside a tensor, module or optimiser, under the names that a user would type; None for other values."""
    if is_tensor(value):
        return _tensor_parts(value)
    if is_module(value):
        return _module_parts(value, attributes(value))
    return _optimizer_parts(value, attributes(value)) if issubclass(type(value), torch.optim.Optimizer) else None


def _tensor_parts(tensor: Any) -> Iterator[tuple[Step, object]]:
    for text, part in components(tensor):
        yield GRADIENT if text == GRADIENT.text else Step(text), part
    if type(tensor) is torch.nn.Parameter:
        yield Step(".requires_grad", via=((getattr, "requires_grad"),), role=Role.TRAINABLE), tensor.requires_grad
    # A wrapper keeps its tensors in attributes, and so do libraries that hang a copy or a gradient on a parameter.
    yield from ((attribute_step(tensor, name, loose=True), part) for name, part in attributes(tensor).items())


def attribute(value: Any, name: str) -> tuple[Step, object] | None:
    if is_tensor(value):
        return (GRADIENT, dict(components(value)).get(GRADIENT.text)) if name == "grad" else None
    state = value.__dict__ if is_module(value) else {}
    group = next((group for group in private.MODULE_PARTS if name in state.get(group, ())), None)
    return (
        None
        if group is None or name in state
        else (_part_step(to_instance_dict(value), group, name), state[group][name])
    )


@functools.lru_cache(maxsize=4096)
def _part_step(to_state: Hop, group: str, name: str) -> Step:
    via = (to_state, (dict.__getitem__, group), (dict.__getitem__, name))
    return Step(f"[{name}]" if name.isdigit() else f".{name}", via=via)


def items(value: Any) -> dict[str, Any] | None:
    is_container = issubclass(type(value), torch.nn.ModuleList | torch.nn.Sequential | torch.nn.ModuleDict)
    return value.__dict__[private.MODULE_PARTS[-1]] if is_container else None


def hooks_of(module: Any) -> list[tuple[Step, object]]:
    to_count = (to_instance_dict(module), (_count_hooks,))
    return [(Step("._hooks", "_hooks", True, to_count, True, Role.HOOK_COUNT), _count_hooks(module.__dict__))]


def _module_parts(module: Any, state: dict[str, Any]) -> Iterator[tuple[Step, object]]:
    kind: Any = type(module)
    to_state, settings = to_instance_dict(module), _settings_of(kind)
    for group in private.MODULE_PARTS:
        yield from ((_part_step(to_state, group, name), part) for name, part in state.get(group, {}).items())
    for name in (name for name in state if name not in private.MODULE_INTERNALS or name == "training"):
        yield Step(f".{name}", name, True, (to_state, (dict.__getitem__, name)), name in settings), state[name]


def _count_hooks(state: dict[str, Any]) -> int:
    return sum(map(len, map(state.get, private.MODULE_HOOKS, itertools.repeat(()))))


@functools.lru_cache(maxsize=1024)
def _settings_of(kind: type) -> set[str]:
    """The names that the forward methods of torch's own classes mention. The user's methods are followed instead."""
    bases = (base for base in kind.__mro__ if str(base.__module__).startswith("torch."))
    methods = (method for base in bases for name, method in vars(base).items() if name.endswith("forward"))
    return {
        name for method in methods if inspect.isfunction(method) for name in inspect.unwrap(method).__code__.co_names
    }


def _optimizer_parts(optimizer: Any, state: dict[str, Any]) -> Iterator[tuple[Step, object]]:
    groups, positions = state.get("param_groups", []), {id(each): at for at, each in enumerate(state.get("state", ()))}
    to_groups = (to_instance_dict(optimizer), (dict.get, "param_groups"))
    to_count = (*to_groups, (list.__len__,))
    yield Step("._group_count", "_group_count", True, to_count, True, Role.GROUP_COUNT), len(groups)
    for index, group in enumerate(groups):
        to_group = (*to_groups, (list.__getitem__, index))
        for key in (each for each in group if each != "params"):
            text, to_key = f'.param_groups[{index}]["{key}"]', (*to_group, (dict.get, key))
            yield Step(text, key, True, to_key, True, Role.OPTIMIZER_SETTING), group[key]
    for index, parameter in enumerate(parameter for group in groups for parameter in group["params"]):
        for key, part in state["state"].get(parameter, {}).items():
            via = (
                to_instance_dict(optimizer),
                (dict.get, "state"),
                *by_position(positions[id(parameter)]),
                (dict.get, key),
            )
            yield Step(f'.state[param {index}]["{key}"]', "state", True, via, True), part


def pools_of(graph: Any) -> tuple[Any, ...]:
    return tuple(map(tuple, graph.pools() if hasattr(graph, "pools") else [graph.pool()]))


def holds_autograd_graph(value: Any) -> bool:
    with private.no_torch_function():
        return is_tensor(value) and value.grad_fn is not None


def without_autograd(value: object) -> object:
    """An old `loss` keeps autograd nodes tied to the stream that it ran on, and `backward()` would wait for that."""
    if not any(map(holds_autograd_graph, private.tree_leaves(value))):
        return value
    return private.tree_map(lambda leaf: leaf.detach() if holds_autograd_graph(leaf) else leaf, value)


def weakly(value: Any) -> Callable[[], Any]:
    """Gives the value while the program keeps it, and then None. A tensor counts as kept while its memory is."""
    if type(value) in (tuple, list):
        kind, parts = type(value), list(map(weakly, value))
        return lambda: None if any(each() is None for each in parts) else kind(each() for each in parts)
    if not is_tensor(value):
        return (
            (weakref.WeakMethod if inspect.ismethod(value) else weakref.ref)(value) if callable(value) else type(None)
        )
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
