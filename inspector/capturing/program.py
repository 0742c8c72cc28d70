"""The code to capture, with its source and its variables: a notebook cell or a function."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..errors import OptionError
from ..model.source import lines_of
from ..variables.scope import Scope, Variables


@dataclass(kw_only=True)
class Program(Scope):
    """A scope whose code the inspector can run: a notebook cell or a function."""

    run: Callable[[], Any]
    # A cell's body as written, for Copy as code and to tell whether the cell has been edited.
    unmasked_body: str = ""

    @classmethod
    def from_function(cls, function: Callable[[], Any]) -> "Program":
        inner, bound = _unwrapped(function)
        if inspect.iscoroutinefunction(inner) or inspect.isgeneratorfunction(inner):
            raise OptionError("An async function or a generator cannot be captured: calling it runs none of its work.")
        if not isinstance(inner, types.FunctionType):
            return cls(name="graph", run=function, codes=(), variables=Variables({}), source={})
        cells = dict(zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True))
        cells.update({name: types.CellType(value) for name, value in bound.items()})
        source: dict[int, str] = {}
        with contextlib.suppress(OSError, SyntaxError):
            lines, first = inspect.getsourcelines(inner.__code__)
            source = lines_of(inner.__code__.co_filename, range(first, first + len(lines)))
        name = inner.__name__ if inner.__name__.isidentifier() else "graph"
        return cls(
            name=name,
            run=function,
            codes=(inner.__code__,),
            variables=Variables(inner.__globals__, cells),
            source=source,
            file=inner.__code__.co_filename,
            arguments=tuple(bound),
        )


def _unwrapped(function: Any) -> tuple[Any, dict[str, Any]]:
    """Return the plain function behind a partial, method or decorator, and the values of its parameters."""
    if not callable(function):
        raise OptionError(f"cgi.capture needs a function to call, and got a value of type {type(function).__name__}.")
    positional: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    if isinstance(function, functools.partial):
        function, positional, keywords = function.func, function.args, function.keywords
    if not inspect.isroutine(function) and not inspect.isclass(function):
        function = function.__call__
    if inspect.ismethod(function):
        function, positional = function.__func__, (function.__self__, *positional)
    inner = inspect.unwrap(function)
    try:
        bound = inspect.signature(inner).bind(*positional, **keywords)
    except ValueError:
        return inner, {}
    except TypeError as error:
        if inner is not function:
            # The decorator may supply the missing arguments.
            return inner, {}
        raise OptionError(f"cgi.capture calls its function with no arguments, and this one is {error}.") from None
    bound.apply_defaults()
    return inner, dict(bound.arguments)
