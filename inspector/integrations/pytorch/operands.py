"""Format an operator's operands as the text that is shown and saved."""

from typing import Any

import torch

from ...model import wording
from .hooks import Operator
from .values import is_tensor

_SHOWN = (bool, int, float, complex, torch.dtype)
# A string passed to these operators is a setting, such as "mean". Any other operator may be given a secret.
_TORCHS_OWN = ("aten.", "c10d.", "_c10d_functional.", "quantized.", "symm_mem.")
# For each operator's argument, a number for each string that it has had. The hashes never leave the process.
_string_numbers: dict[tuple[str, str], dict[int, int]] = {}


def operand_texts(operator: Operator, given: dict[str, Any]) -> dict[str, str]:
    return {key: text for key, value in given.items() if (text := _text(value, (operator.name, key)))}


def _text(value: Any, argument: tuple[str, str]) -> str | None:
    """Format one operand, never with a GPU tensor's repr, which would wait for the GPU."""
    kind = type(value)
    if is_tensor(value) and value.is_cpu and not value.dim():
        # A CPU scalar's value goes into the kernel's arguments.
        return repr(value.item())
    if is_tensor(value) and not value.is_nested:
        is_strided = value.layout is torch.strided and not value.is_contiguous()
        strides = f" with strides {list(value.stride())}" if is_strided else ""
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{strides}"
    if kind in (list, tuple):
        if all(type(item) in (*_SHOWN, str) for item in value):
            return wording.clipped(f"[{', '.join(str(_text(item, argument)) for item in value)}]", 200)
        return wording.count(sum(item is not None for item in value), "tensor")
    if kind is str and not argument[0].startswith(_TORCHS_OWN):
        numbers = _string_numbers.setdefault(argument, {})
        return f"<string {numbers.setdefault(hash(value), len(numbers) + 1)}>"
    return repr(value) if kind in (*_SHOWN, str) else None
