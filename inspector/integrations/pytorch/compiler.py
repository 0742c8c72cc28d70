"""Keep torch.compile from tracing the inspector's own code."""

from collections.abc import Callable
from typing import Any

from . import private


def hide_from_compiler(*functions: Callable[..., Any]) -> None:
    """Keep torch.compile out of callbacks that run in the middle of compiled code, and out of all that they call."""
    if private.NAMES.lacks(private.OPERATORS):
        return
    for function in functions:
        private.set_frame_strategy(function.__code__, private.FrameStrategy(private.SKIP_FRAME, private.SKIP_FRAME))
