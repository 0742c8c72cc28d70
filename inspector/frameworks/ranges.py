"""Hear of the ranges that code names for profilers: NVTX's, and torch's `record_function`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from . import hide_from_compilers
from .events import wrapped

# torch's own, around a step. The phase says as much.
_UNTOLD = "Optimizer."


def _first_argument(instance: Any, args: Any, kwargs: Any) -> object:
    return args[0] if args else kwargs.get("message")


class _Api(NamedTuple):
    module: str
    # The class or module inside it that has the functions, if it is not the module itself.
    holder: str | None
    openers: tuple[str, ...]
    closer: str
    name_of: Callable[[Any, Any, Any], object] = _first_argument


_APIS = (
    _Api("torch.autograd.profiler", "record_function", ("__enter__",), "__exit__", lambda each, *_: each.name),
    _Api("torch.cuda.nvtx", "_nvtx", ("rangePushA",), "rangePop"),
    _Api("cupy.cuda.nvtx", None, ("RangePush", "RangePushC"), "RangePop"),
    _Api("nvtx", None, ("push_range",), "pop_range"),
    _Api("nvtx", "annotate", ("__enter__",), "__exit__", lambda each, *_: each.init_args[0]),
)


@contextlib.contextmanager
def listening(opened: Callable[[str], None], closed: Callable[[], None]) -> Iterator[None]:
    """A range that has no name worth telling opens with an empty one."""

    def opening(api: _Api, function: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        result, name = function(*args, **kwargs), api.name_of(instance, args, kwargs)
        opened(name if type(name) is str and not name.startswith(_UNTOLD) else "")
        return result

    def closing(function: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        closed()
        return function(*args, **kwargs)

    hide_from_compilers(opening, closing)
    with contextlib.ExitStack() as stack:
        for api in _APIS:
            module = sys.modules.get(api.module)
            holder: Any = getattr(module, api.holder, None) if api.holder else module
            wrappers: dict[str, Any] = {
                **dict.fromkeys(api.openers, functools.partial(opening, api)),
                api.closer: closing,
            }
            if all(hasattr(holder, name) for name in wrappers):
                stack.enter_context(wrapped(holder, **wrappers))
        yield
