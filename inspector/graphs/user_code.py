"""Give a watched graph's findings the user's names and lines, when a helper or library made the capture."""

import functools
from collections.abc import Callable
from dataclasses import replace

from ..model.findings import Finding
from ..model.location import Location
from ..model.roles import Role
from ..rules.silencing import is_silenced
from ..variables.files import is_source_file, is_users_file, place_in_library, source_frames
from ..variables.paths import follow_steps, without_bound_methods
from ..variables.reads.log import Read
from ..variables.scan import Path, scan_frame
from ..variables.statements import find_changing_statement
from .graph_record import GraphRecord

# These rules are about a variable that changed after the capture.
_ABOUT_A_CHANGE = ("rebound-variable", "frozen-value")


class CallerNames:
    """A lookup of the names that objects have in the user's running frames."""

    def __init__(self, record: GraphRecord) -> None:
        self._record = record

    @functools.cached_property
    def _by_id(self) -> dict[int, Path]:
        scans = map(scan_frame, reversed(source_frames()))
        return {key: path for scan in scans for path, key in reversed(scan.ids.items())}

    def name_of(self, read: Read) -> str:
        """Return the user's name for a value that was read through a parameter or a library's attribute."""
        path, root, record = read.path, read.root, self._record
        # A path through a closure is named by the variable that the closure captured.
        if closures := [count for count, step in enumerate(path.steps, 1) if step.role is Role.CLOSURE]:
            return Path(path.steps[closures[-1] - 1].text[2:-1], path.steps[closures[-1] :]).name
        is_global = root.global_binding is not None and root.global_binding[0] is record.variables.namespace
        is_own = is_source_file(record.snapshot.file or "") and (root.name == "self" or is_global)
        if not root.is_nameless and (is_own or not record.capture_source):
            return without_bound_methods(path.name) if record.capture_source else path.name
        start = root.get()
        for count in reversed(range(len(path.steps))):
            if holder := self._by_id.get(id(follow_steps(start, path.steps[:count]))):
                return Path(holder.root, holder.steps + path.steps[count:]).name
        return root.users_name_of(path)


def at_users_line(finding: Finding, record: GraphRecord) -> Finding | None:
    """Move a finding to the user's line that uses its subject, and add the statement that changed it.

    Return None if a comment silences the finding.
    """
    moved = _moved(finding, record, is_source_file)
    if is_silenced(moved) or is_silenced(_moved(finding, record, is_users_file)):
        return None
    inner = place_in_library(finding.stack) or place_in_library(filter(None, [finding.places.read]))
    moved = replace(moved, places=replace(moved.places, inner=inner))
    return _with_change(moved, record, [place for place in finding.stack if is_source_file(place.file or "")])


def _moved(finding: Finding, record: GraphRecord, is_own: Callable[[str], bool]) -> Finding:
    own = [place for place in finding.stack if is_own(place.file or "")]
    place = finding.places.read
    if place and not is_own(place.file or ""):
        # A library read the value, while it was called from one of the user's lines.
        finding = replace(finding, file=place.file, stack=finding.stack or (place,))
        place = None
    if not place and finding.file and (finding.rule == "differs-from-eager" or not is_users_file(finding.file)):
        place = own[-1] if own else next(iter(record.callers), None)
    if not place and not finding.line and finding.nodes:
        # A library added the node with no user frame, so use the line of the capture.
        place = record.site
    if place:
        inward = finding.stack[finding.stack.index(place) :] if place in finding.stack else (place,)
        finding = replace(
            finding, file=place.file, line=place.line, stack=inward, places=replace(finding.places, read=place)
        )
    return finding


def _with_change(finding: Finding, record: GraphRecord, own: list[Location]) -> Finding:
    if finding.rule not in _ABOUT_A_CHANGE or not finding.subject or not record.site:
        return finding
    files = [place.file or "" for place in (*own, *record.callers)]
    files += [frame.f_code.co_filename for frame in source_frames()]
    end_of_capture = replace(record.site, line=max(record.snapshot.source, default=record.site.line))
    statement = find_changing_statement(finding.subject, files, [*record.callers, end_of_capture])
    if statement is None:
        return finding
    message = f"{finding.message} The name is assigned at {statement.place.short}."
    return replace(finding, message=message, places=replace(finding.places, changed=statement.place))
