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
from ...events import CompilerEvents, Named
from .. import private
from ..values import is_module

_MOST_FRAMES = 4
# What Dynamo adds to the name of the function that goes on after a graph break, and what a class adds to a local one.
_DECORATION = re.compile(rf"{private.RESUMED}|(?<=\w)_at_\d+(?=$|_at_)|^.*<locals>\.")


class Callers:
    """Dynamo runs a rewritten copy of the user's function, whose frame is at the line of its `def`."""

    def __init__(self, events: CompilerEvents) -> None:
        self._events = events

    def place(self) -> Location | None:
        frames = self._events.users_frames()
        frame = next((each for each in frames if not private.original_code(each.f_code)), next(iter(frames), None))
        return frame and Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    def function(self) -> CompiledFunction:
        stack = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        frame = next((each for each in stack if private.original_code(each.f_code)), None)
        if frame is None:
            return CompiledFunction("a compiled function", self.place())
        code, is_users = private.original_code(frame.f_code), frame in self._events.users_frames()
        name = _DECORATION.sub("", code.co_qualname)
        name += f" from line {code.co_firstlineno}" if code.co_name.startswith(private.RESUMED) else ""
        place = Location(code.co_filename, _line_of_def(code), code.co_name) if is_users else self.place()
        if is_users and name != "<lambda>":
            return CompiledFunction(name, place)
        values = (
            getattr(each, "__self__", None) if type(each) is types.MethodType else each
            for each in self._events.locals_of(frame)
        )
        module = None if is_users else next(filter(is_module, values), None)
        variables = (
            each.name
            for caller in reversed(self._events.users_frames()[:_MOST_FRAMES])
            if not private.original_code(caller.f_code)
            for each in self._events.variables_of(caller, caller.f_code, True)
            if (each.value is module if module is not None else _has_code(each.value, code))
        )
        fallback = name if module is None else type(module).__name__
        # The way into the compiler's wrapper is none of the user's.
        return CompiledFunction(next(variables, fallback).replace(private.WRAPPED_MODULE, "").partition(".<")[0], place)

    def tensors(self) -> Iterator[Named]:
        return self._variables()

    def tensors_in(self, memory: AddressSet, as_parameters: bool = False) -> list[Named]:
        """By the caller's names first, or else by those of the compiled function itself."""
        found = self._variables(as_parameters=as_parameters)
        named = [each for each in found if each.range and memory.first_in(each.range) is not None]
        # A place in a list or in `*args` says least.
        return sorted(named, key=lambda each: each.name.endswith("]"))

    def _variables(self, as_parameters: bool = False) -> Iterator[Named]:
        frames = [(each, private.original_code(each.f_code)) for each in self._events.users_frames()[:_MOST_FRAMES]]
        for frame, original in sorted(frames, key=lambda each: (each[1] is None) == as_parameters):
            for each in self._events.variables_of(frame, original or frame.f_code, False):
                yield each._replace(name=each.name.replace(private.WRAPPED_MODULE, ""))


def _line_of_def(code: types.CodeType) -> int:
    """Its code begins at its first decorator."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    if not lines or not lines[0].lstrip().startswith("@"):
        return code.co_firstlineno
    return code.co_firstlineno + next((at for at, text in enumerate(lines) if text.lstrip().startswith("def ")), 0)


def _has_code(value: object, code: types.CodeType) -> bool:
    return type(value) is types.FunctionType and value.__code__ is code
