"""`cgi.blockers` lists what would break a capture, and `cgi.assert_safe` tests that code captures correctly."""

import functools
from collections.abc import Callable
from typing import Any

from ... import interrupts
from ...capturing import current
from ...capturing.options import Options
from ...capturing.program import Program
from ...debug.blockers import find_blockers
from ...driver import availability
from ...errors import CaptureError, InspectorError, ReplayError
from ...model.findings import Report
from .capture import capture


def blockers(fn: Callable[[], Any]) -> Report:
    """Return a finding for each statement of `fn()` that a capture would refuse, from one eager run that is undone."""
    __tracebackhide__ = True
    return blockers_of(Program.from_function(fn), Options())


def blockers_of(program: Program, options: Options) -> Report:
    __tracebackhide__ = True
    current.refuse_nesting()
    if obstacle := availability.obstacle():
        raise InspectorError(f"Nothing ran, because {obstacle.reason}. {obstacle.fix}")
    with interrupts.deferred():
        return find_blockers(program, options)


def assert_safe(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Capture `fn(*args, **kwargs)`, validate it deeply and verify it. Raises AssertionError unless all is right."""
    __tracebackhide__ = True
    if obstacle := availability.obstacle():
        raise AssertionError(f"Nothing was checked, because {obstacle.reason}. {obstacle.fix}")
    try:
        with capture(functools.partial(fn, *args, **kwargs)) as graph:
            problems = list(map(str, graph.validate(deep=True).faults))
            if not problems and not (verified := graph.verify()).ok:
                problems.append(repr(verified))
    except (CaptureError, ReplayError) as error:
        raise AssertionError(str(error)) from error
    if problems:
        raise AssertionError("\n".join(problems))
