"""The user's side of a compiled call: which function it is, where it was called, and what its tensors are named."""

import linecache
import re
import sys
import traceback
import types
from collections.abc import Iterator

from ....model.addresses import AddressSet
from ....model.compiled import CompiledFunction
from ....model.location import Location
from ...events import CompilerEvents, NamedValue
from .. import private
from ..values import is_module

_MOST_FRAMES = 4
# What Dynamo adds to the name of the function that goes on after a graph break, and what a class adds to a local one.
_DECORATION = re.compile(rf"{private.RESUMED}|(?<=\w)_at_\d+(?=$|_at_)|^.*<locals>\.")


class Callers:
    """A view of the user's frames around a compiled call.

    Dynamo runs a rewritten copy of the user's function, whose frame is at the line of its `def`.
    """

    def __init__(self, events: CompilerEvents) -> None:
        self._events = events

    def place(self) -> Location | None:
        """Return the user's line that made the call, preferring a frame that Dynamo has not rewritten."""
        frames = self._events.users_frames()
        originals = [frame for frame in frames if not private.original_code(frame.f_code)]
        frame = next(iter(originals or frames), None)
        return frame and Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    def function(self) -> CompiledFunction:
        """Return the running compiled function, under the name that the user knows it by."""
        stack = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        frame = next((caller for caller in stack if private.original_code(caller.f_code)), None)
        if frame is None:
            return CompiledFunction("a compiled function", self.place())
        code, is_users = private.original_code(frame.f_code), frame in self._events.users_frames()
        name = _DECORATION.sub("", code.co_qualname)
        if code.co_name.startswith(private.RESUMED):
            name += f" from line {code.co_firstlineno}"
        place = Location(code.co_filename, _line_of_def(code), code.co_name) if is_users else self.place()
        if is_users and name != "<lambda>":
            return CompiledFunction(name, place)
        values = (
            getattr(value, "__self__", None) if type(value) is types.MethodType else value
            for value in self._events.locals_of(frame)
        )
        module = None if is_users else next(filter(is_module, values), None)
        variables = (
            variable.name
            for caller in reversed(self._events.users_frames()[:_MOST_FRAMES])
            if not private.original_code(caller.f_code)
            for variable in self._events.variables_of(caller, caller.f_code, True)
            if (variable.value is module if module is not None else _has_code(variable.value, code))
        )
        fallback = name if module is None else type(module).__name__
        # The path into the compiler's wrapper means nothing to the user.
        return CompiledFunction(next(variables, fallback).replace(private.WRAPPED_MODULE, "").partition(".<")[0], place)

    def tensors(self) -> Iterator[NamedValue]:
        return self._variables()

    def tensors_in(self, memory: AddressSet, as_parameters: bool = False) -> list[NamedValue]:
        """Return the named tensors in `memory`, with the caller's names first unless `as_parameters`."""
        found = self._variables(as_parameters=as_parameters)
        named = [variable for variable in found if variable.range and memory.first_in(variable.range) is not None]
        # An index into a list or `*args` is the least helpful name.
        return sorted(named, key=lambda variable: variable.name.endswith("]"))

    def _variables(self, as_parameters: bool = False) -> Iterator[NamedValue]:
        frames = [(frame, private.original_code(frame.f_code)) for frame in self._events.users_frames()[:_MOST_FRAMES]]
        for frame, original in sorted(frames, key=lambda pair: (pair[1] is None) == as_parameters):
            for variable in self._events.variables_of(frame, original or frame.f_code, False):
                yield variable._replace(name=variable.name.replace(private.WRAPPED_MODULE, ""))


def _line_of_def(code: types.CodeType) -> int:
    """Return the line of a function's `def`. `co_firstlineno` is that of its first decorator."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    if not lines or not lines[0].lstrip().startswith("@"):
        return code.co_firstlineno
    return code.co_firstlineno + next((at for at, text in enumerate(lines) if text.lstrip().startswith("def ")), 0)


def _has_code(value: object, code: types.CodeType) -> bool:
    return type(value) is types.FunctionType and value.__code__ is code
