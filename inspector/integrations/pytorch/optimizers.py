"""Record optimisers' steps during a capture, and the state that a first step creates."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ..observations import Observations
from . import private
from .values import GRADIENT, describe, parameters_of


@contextlib.contextmanager
def observing(seen: Observations) -> Iterator[None]:
    stateless: dict[int, tuple[Any, list[Any]]] = {}

    def note_missing_state(optimizer: Any, args: Any, kwargs: Any) -> None:
        seen.is_stepping = True
        seen.stepped.setdefault(id(optimizer), seen.stack())
        found = list(parameters_of(optimizer))
        seen.parameters[id(optimizer)], parameters = [step for step, _ in found], [value for _, value in found]
        with private.no_torch_function(), private.no_torch_dispatch():
            without_gradient = [
                describe(parameter, with_owner=False) for parameter in parameters if parameter.grad is None
            ]
        skipped = GRADIENT, seen.stack()
        seen.passed_over.update({array.address: skipped for array in without_gradient if array})
        stateless.setdefault(
            id(optimizer), (optimizer, [parameter for parameter in parameters if not optimizer.state.get(parameter)])
        )

    def note_end(optimizer: Any, args: Any, kwargs: Any) -> None:
        seen.is_stepping = False

    try:
        with register_optimizer_step_pre_hook(note_missing_state), register_optimizer_step_post_hook(note_end):
            yield
    finally:
        for optimizer, parameters in stateless.values():
            if fresh := [parameter for parameter in parameters if optimizer.state.get(parameter)]:
                seen.new_optimizer_state.append((optimizer, fresh))
