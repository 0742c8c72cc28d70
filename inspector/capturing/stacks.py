"""Take call stacks cheaply while the code runs, and turn them into locations afterwards."""

import types
from collections.abc import Iterable

from ..model.location import Location, Stack
from ..variables.files import is_inspectors_file, is_source_file
from ..variables.scope import Scope

# Each frame's code and line, from the scope's own frame inward.
RawStack = tuple[tuple[types.CodeType, int], ...]


class Stacks:
    """A reader of the call stacks under one scope's code."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._own = scope, {id(code) for code in scope.codes}
        # `functools.cache` on a method would make a cycle, which keeps a rerun's variables alive until a collection.
        self._locations: dict[RawStack, Stack] = {}

    def is_own(self, code: types.CodeType) -> bool:
        if id(code) in self._own:
            return True
        # A notebook compiles each statement of a cell separately.
        return code.co_name == "<module>" and self._scope.lines is not None and code.co_filename == self._scope.file

    def of_frame(self, frame: types.FrameType | None) -> RawStack:
        """Return the stack from the scope's frame to `frame`, or nothing on a thread outside the scope."""
        frames = []
        while frame:
            frames.append((frame.f_code, frame.f_lineno))
            if self.is_own(frame.f_code):
                return tuple(reversed(frames))
            frame = frame.f_back
        return ()

    def of_traceback(self, entries: Iterable[tuple[types.FrameType, int]]) -> RawStack:
        frames = [(frame.f_code, line) for frame, line in entries]
        start = next((index for index, (code, _) in enumerate(frames) if self.is_own(code)), len(frames))
        return tuple(frames[start:])

    def written(self, raw: RawStack) -> Stack:
        """Return a stack's locations down to the user's innermost statement."""
        stack = self.locations(raw)
        return (*stack[:1], *users_part(stack))

    def locations(self, raw: RawStack) -> Stack:
        if raw not in self._locations:
            self._locations[raw] = tuple(
                Location(self._scope.file if self.is_own(code) else code.co_filename, line or 0, code.co_name)
                for code, line in raw
                if self.is_own(code) or not is_inspectors_file(code.co_filename)
            )
        return self._locations[raw]


def users_part(stack: Stack) -> Stack:
    """Return the user's own frames below the first."""
    return tuple(place for place in stack[1:] if place.file is None or is_source_file(place.file))
