"""The user's lines in the stacks that the compiler keeps as text."""

import inspect
import linecache
import re

from ....model.location import Location

_FRAME = re.compile(r'File "(?P<file>.+)", line (?P<line>\d+), in (?P<function>\S+)\n +(?P<text>.*)')


def place_in(stack: str | None, own_file: str | None) -> Location | None:
    """The innermost frame in the compiled function's own file, or else the innermost of all."""
    found = [todays_place(**each.groupdict(), own_file=own_file) for each in _FRAME.finditer(stack or "")]
    places = [each for each in reversed(found) if each]
    return next((each for each in places if each.file == own_file), next(iter(places), None))


def todays_place(file: str, line: str, function: str, text: str, own_file: str | None) -> Location | None:
    """The compile cache serves the stacks of whichever program filled it, so a line must still have its text."""
    text, files = text.strip(), list(filter(None, dict.fromkeys((own_file, file))))
    for each in files:
        if text and linecache.getline(each, int(line)).strip() == text:
            return Location(each, int(line), function)
        alike = [number for number, code in enumerate(linecache.getlines(each), 1) if code.strip() == text]
        if len(alike) == 1:
            return Location(each, alike[0], function)
    return None


def only_line_with(text: str, function: Location | None) -> Location | None:
    """The line of that function which has the text, if just one does."""
    lines = linecache.getlines(function.file or "")[function.line - 1 :] if function else []
    found = [at for at, code in enumerate(inspect.getblock(lines)) if text in code.partition("#")[0]]
    return (
        Location(function.file, function.line + found[0], function.function) if function and len(found) == 1 else None
    )
