"""Hear of the events and waits that torch makes, in C++ too."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch.cuda import _gpu_trace

from .compiler import hide_from_compiler


@contextlib.contextmanager
def reporting(**callbacks: Callable[..., object]) -> Iterator[None]:
    """By the names of torch's registries. Its reports cannot be switched off again, only left with no listener."""
    torch._C._activate_gpu_trace()
    with contextlib.ExitStack() as stack:
        for name, callback in callbacks.items():
            registry = getattr(_gpu_trace, f"{name}Callbacks")
            hide_from_compiler(callback, registry.fire_callbacks)
            registry.add_callback(callback)
            stack.callback(registry.callback_list.remove, callback)
        yield
