"""Report the ranges that code names for profilers, with NVTX or torch's `record_function`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import hide_from_compilers, loaded
from .events import wrapped
from .library import RangeApi

_NVTX = (
    RangeApi("nvtx", None, ("push_range",), "pop_range"),
    RangeApi("nvtx", "annotate", ("__enter__",), "__exit__", lambda annotation, *_: annotation.init_args[0]),
)


@contextlib.contextmanager
def listening(opened: Callable[[str], None], closed: Callable[[], None]) -> Iterator[None]:
    """Call `opened` and `closed` for each range. A range without a useful name opens with an empty one."""

    def opening(api: RangeApi, function: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        result, name = function(*args, **kwargs), api.name_of(instance, args, kwargs)
        opened(name if type(name) is str else "")
        return result

    def closing(function: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        closed()
        return function(*args, **kwargs)

    hide_from_compilers(opening, closing)
    with contextlib.ExitStack() as stack:
        for api in (*_NVTX, *(api for library in loaded() for api in library.range_apis)):
            module = sys.modules.get(api.module)
            holder: Any = getattr(module, api.holder, None) if api.holder else module
            wrappers: dict[str, Any] = {
                **dict.fromkeys(api.openers, functools.partial(opening, api)),
                api.closer: closing,
            }
            if all(hasattr(holder, name) for name in wrappers):
                stack.enter_context(wrapped(holder, **wrappers))
        yield
