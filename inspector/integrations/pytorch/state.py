"""Read and restore the state of torch's objects that their Python attributes do not show."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..values import Mutable
from . import private
from .values import components, describe, is_tensor


class _TensorState(NamedTuple):
    # Another tensor on the same memory with the same layout, or None for one that has no memory of its own.
    alias: Any
    grad: Any
    requires_grad: bool
    is_leaf: bool
    version: int | None


def hidden_state(value: Any) -> Mutable | None:
    if is_tensor(value):
        return Mutable(lambda: _read_tensor(value), lambda saved: _write_tensor(value, saved), _same_tensor)
    if type(value) is private.ScriptModule:
        return Mutable(lambda: _script_attributes(value), lambda saved: _write_script(value, saved), _same_script)
    return None


def hidden_parts(value: Any) -> Iterator[tuple[str, object]]:
    if is_tensor(value):
        yield from components(value)
    elif type(value) is private.ScriptModule:
        yield from ((f".{name}", part) for name, part in _script_attributes(value).items())


def _read_tensor(tensor: Any) -> _TensorState:
    has_memory = describe(tensor, with_owner=False) is not None
    with private.no_torch_function(), private.no_torch_dispatch():
        alias, version = tensor.data if has_memory else None, private.version_of(tensor)
        return _TensorState(
            alias, tensor.grad if tensor.is_leaf else None, tensor.requires_grad, tensor.is_leaf, version
        )


def _same_layout(one: Any, other: Any) -> bool:
    return one is None or other is None or describe(one, with_owner=False) == describe(other, with_owner=False)


def _same_tensor(one: _TensorState, other: _TensorState) -> bool:
    return one.grad is other.grad and one[2:] == other[2:] and _same_layout(one.alias, other.alias)


def _write_tensor(tensor: Any, saved: _TensorState) -> None:
    now = _read_tensor(tensor)
    with private.no_torch_function(), private.no_torch_dispatch():
        if saved.is_leaf and not now.is_leaf:
            # A write in place gave it a history.
            tensor.detach_()
        if not _same_layout(saved.alias, now.alias):
            tensor.data = saved.alias
        if saved.is_leaf:
            tensor.requires_grad_(saved.requires_grad).grad = saved.grad
        if saved.version is not None:
            # A pending backward pass would refuse a tensor whose version has changed.
            private.set_versions([tensor], [saved.version])


def _script_attributes(module: Any) -> dict[str, Any]:
    return dict(private.script_contents(module)["named_attributes"])


def _write_script(module: Any, saved: dict[str, Any]) -> None:
    for name, value in _script_attributes(module).items():
        if not _same_script(value, saved[name]):
            module.setattr(name, saved[name])


def _same_script(one: Any, other: Any) -> bool:
    """Compare a script module's attributes. Each read copies the containers, but not the tensors in them."""
    if isinstance(one, dict) and isinstance(other, dict):
        return list(one) == list(other) and _same_script([*one.values()], [*other.values()])
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_same_script, one, other))
    return one is other or (not is_tensor(one) and not is_tensor(other) and one == other)
