"""Calling one of torch's kernels from inside its dispatcher, and what an operator's schema tells."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch

# A kernel that is called directly refuses a number where it takes a tensor, as in x + 1, unless the call is made from
# inside an operator of `prims`. This one does nothing but make it.
_pending: Any = threading.local()
_prims = torch.library.Library("prims", "FRAGMENT")
_prims.define("cudagraph_inspector_call() -> ()")
# 2 ** x calls this with a number on the device, which torch cannot hand to Python.
CANNOT_BE_HOOKED = "aten::pow.Tensor_Tensor_out"


def _make_pending_call() -> None:
    __tracebackhide__ = True
    call, results = _pending.call
    results.append(call())


_prims.impl("cudagraph_inspector_call", _make_pending_call, "CompositeExplicitAutograd")


class Schema:
    """An operator's arguments."""

    def __init__(self, schema: Any) -> None:
        self.names = tuple(each.name for each in schema.arguments)
        self.tensors = [each.name for each in schema.arguments if str(each.type) in ("Tensor", "Optional[Tensor]")]
        self._written = {each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write}
        self._statistics = {
            name for name in self.names if name.startswith("running_") and "backward" not in schema.name
        }

    def by_name(self, args: Iterable[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, args, strict=False), **kwargs)

    def written(self, given: dict[str, Any]) -> set[str]:
        """Batch norm's schema does not say that it writes its running statistics."""
        return self._written | self._statistics if given.get("training", "momentum" in given) else self._written

    def call(self, kernel: Callable[..., Any], keys: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        given = self.by_name(args, kwargs)
        if not any(isinstance(given.get(name), int | float | complex) for name in self.tensors):
            return kernel(keys, *args, **kwargs)
        results: list[Any] = []
        try:
            _pending.call = functools.partial(kernel, keys, *args, **kwargs), results
            with torch._C.DisableTorchFunction():
                torch.ops.prims.cudagraph_inspector_call.default()
        finally:
            _pending.call = None
        return results.pop()
