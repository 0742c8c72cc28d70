"""Keeping torch.compile out of the inspector's own code."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch


def hide_from_compiler(*functions: Callable[..., Any]) -> None:
    """Keep torch.compile out of callbacks that run in the middle of compiled code, and out of all that they call."""
    # torch may be too old to capture.
    with contextlib.suppress(AttributeError):
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, skip)
