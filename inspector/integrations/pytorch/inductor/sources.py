"""Find the user's lines in the stacks that the compiler keeps as text."""

import inspect
import linecache
import re

from ....model.location import Location

_FRAME = re.compile(r'File "(?P<file>.+)", line (?P<line>\d+), in (?P<function>\S+)\n +(?P<text>.*)')


def place_in(stack: str | None, own_file: str | None) -> Location | None:
    """Return the innermost frame in the compiled function's own file, or else the innermost of all."""
    found = [locate_frame(**frame.groupdict(), own_file=own_file) for frame in _FRAME.finditer(stack or "")]
    places = [place for place in reversed(found) if place]
    return next((place for place in places if place.file == own_file), next(iter(places), None))


def locate_frame(file: str, line: str, function: str, text: str, own_file: str | None) -> Location | None:
    """Locate a cached frame by its text, since the compile cache may serve stacks from another program."""
    text, files = text.strip(), list(filter(None, dict.fromkeys((own_file, file))))
    for path in files:
        if text and linecache.getline(path, int(line)).strip() == text:
            return Location(path, int(line), function)
        alike = [number for number, code in enumerate(linecache.getlines(path), 1) if code.strip() == text]
        if len(alike) == 1:
            return Location(path, alike[0], function)
    return None


def only_line_with(text: str, function: Location | None) -> Location | None:
    """Return the function's line that contains `text`, if exactly one does."""
    lines = linecache.getlines(function.file or "")[function.line - 1 :] if function else []
    found = [at for at, code in enumerate(inspect.getblock(lines)) if text in code.partition("#")[0]]
    return (
        Location(function.file, function.line + found[0], function.function) if function and len(found) == 1 else None
    )
