"""Note what each module returns during a capture, and the gradient that later arrives for it.

A hook on a module would make torch leave its fast paths, so the return is heard from Python's tracing instead.
"""

import functools
import types
from typing import Any

from ...shield import Shield
from ..observations import ModuleValue, Observations
from . import private
from .values import describe, is_tensor

_MOST_NESTING = 3


class ModuleOutputs:
    """A recorder of module outputs and their gradients."""

    def __init__(self, seen: Observations, device: int) -> None:
        self._seen, self._device, self._shield = seen, device, Shield(seen.note_failure)
        self._gradient_hooks: list[Any] = []

    def returned(self, frame: types.FrameType, result: object) -> None:
        with self._shield, private.no_torch_function():
            if (tensor := _first_tensor(result, _MOST_NESTING)) is None:
                return
            module_id = id(frame.f_locals["self"])
            if self._note(module_id, tensor, is_gradient=False) and tensor.grad_fn:
                hook = functools.partial(self._gradient_arrived, module_id, tensor.output_nr)
                self._gradient_hooks.append(tensor.grad_fn.register_prehook(hook))

    def _gradient_arrived(self, module_id: int, index: int, gradients: tuple[Any, ...]) -> None:
        with self._shield, private.no_torch_function():
            if gradients[index] is not None:
                self._note(module_id, gradients[index], is_gradient=True)

    def _note(self, module_id: int, tensor: Any, is_gradient: bool) -> bool:
        array = describe(tensor, with_owner=False)
        frontier = self._seen.frontier(private.current_stream(self._device))
        if array is None or array.on_host or frontier is None:
            return False
        self._seen.module_values.append(ModuleValue(module_id, frontier, array, is_gradient))
        return True

    def finish(self) -> None:
        while self._gradient_hooks:
            self._gradient_hooks.pop().remove()


def _first_tensor(value: Any, depth: int) -> Any:
    """Return the first tensor in nested containers, using the base classes' methods so that no user code runs."""
    if is_tensor(value):
        return value
    for base, items in ((tuple, tuple.__iter__), (list, list.__iter__), (dict, dict.values)):
        if depth and issubclass(type(value), base):
            found = (_first_tensor(item, depth - 1) for item in items(value))
            return next((tensor for tensor in found if tensor is not None), None)
    return None
