"""Report the copies that refill graphs' inputs."""

import contextlib
import weakref
from typing import Any

from ...model.addresses import AddressRange, AddressSet
from ..events import Copy, StepEvents
from . import private
from .values import flattened, is_tensor


def report_copies(given: dict[str, Any], inputs: AddressSet, is_managed: bool, steps: StepEvents) -> None:
    """Report a `copy_` or `_foreach_copy_`. `inputs` is the input memory of the graphs that no compiler manages."""
    is_first = True
    for target, source in zip(flattened(given["self"]), flattened(given["src"]), strict=False):
        # A sparse tensor has no address, and one that torch has taken its memory from raises.
        with contextlib.suppress(RuntimeError):
            span = _extent(target)
            if is_tensor(source) and (is_managed or inputs.overlaps(*span)):
                ids = id(source), id(private.base_of(source))
                steps.copied(Copy(span, _extent(source), target.nbytes, _contents(source), ids, is_managed, is_first))
                is_first = False


def changes_device(source: Any, result: Any) -> bool:
    with private.no_torch_function():
        return bool(source.device != result.device)


def _extent(tensor: Any) -> AddressRange:
    if tensor.is_contiguous():
        return AddressRange(tensor.data_ptr(), tensor.nbytes)
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return AddressRange(tensor.data_ptr(), (last + 1) * tensor.element_size())


def _contents(tensor: Any) -> object:
    """Return a token that changes with a tensor's contents, or None for host or borrowed memory.

    Such memory, a compiled graph's output for instance, may change unseen.
    """
    if not tensor.is_cuda or not (storage := tensor.untyped_storage()).resizable():
        return None
    return weakref.ref(storage), private.version_of(tensor), tensor.stride()
