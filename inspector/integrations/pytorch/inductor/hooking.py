"""Install hooks in modules that may be imported at any time, or never."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import wrapt

from ....errors import InspectorError
from ....shield import Shield
from .. import private

Hook = Callable[[Any], contextlib.AbstractContextManager[Any]]


@contextlib.contextmanager
def once_imported(hooks: Mapping[str, Hook], failed: Callable[[Exception], object]) -> Iterator[None]:
    """Call each hook with its module once that is imported, unless the module lacks a private name that we use."""
    stack, is_on = contextlib.ExitStack(), True

    def install(hook: Hook, module: Any) -> None:
        with Shield(failed):
            if is_on and (missing := private.missing_from_compiler(module)):
                failed(InspectorError(missing[0].sentence))
            elif is_on:
                stack.enter_context(hook(module))

    for name, hook in hooks.items():
        wrapt.register_post_import_hook(functools.partial(install, hook), name)
    try:
        yield
    finally:
        is_on = False
        stack.close()


def safely(failed: Callable[[Exception], object], step: Callable[..., Any], *args: Any) -> Any:
    """Call `step`, and pass any error to `failed`, so that it never reaches the program."""
    with Shield(failed), private.no_torch_function():
        return step(*args)
    return None
