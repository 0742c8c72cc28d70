"""Put a watched graph's findings in the user's terms, when a helper or a library made the capture."""

import functools
import re
from dataclasses import replace

from ..model.findings import Finding
from ..model.location import Location
from ..model.roles import Role
from ..variables.files import is_users_file, users_frames
from ..variables.scan import Path, Scan, scan_frame
from ..variables.statements import the_one_that_changes
from .graph_record import GraphRecord

# Those whose subject has changed since the capture.
_ABOUT_A_CHANGE = ("rebound-variable", "frozen-value")


class UsersNames:
    """The names of the user's code that is running now."""

    def __init__(self, record: GraphRecord) -> None:
        self._record = record

    @functools.cached_property
    def _by_id(self) -> dict[int, Path]:
        scans = map(scan_frame, reversed(users_frames()))
        return {key: path for scan in scans for path, key in reversed(scan.ids.items())}

    def name_of(self, path: Path, now: Scan) -> str:
        """A helper's parameter, or a library's attribute, gives way to the user's name for the same object."""
        record = self._record
        # A closure is only another way to the variable that it closes over.
        for count, step in reversed(list(enumerate(path.steps, 1))):
            if step.role is Role.CLOSURE and (name := step.text[2:-1]) in record.dependencies.usage.reads:
                return Path(name, path.steps[count:]).name
        is_own = is_users_file(record.snapshot.file or "") and path.root != record.stand_in_name
        if is_own and (path.root == "self" or path.root in record.variables.namespace):
            return path.name
        for count in reversed(range(len(path.steps))):
            if holder := self._by_id.get(now.ids.get(Path(path.root, path.steps[:count]), 0)):
                return Path(holder.root, holder.steps + path.steps[count:]).name
        return path.name


def placed(finding: Finding, record: GraphRecord) -> Finding:
    """At the user's line that uses its subject, and with the statement that changed that."""
    own = [each for each in finding.stack if is_users_file(each.file or "")]
    place = finding.places.read
    if finding.rule in _ABOUT_A_CHANGE and not place:
        places, words = record.dependencies.usage.places, re.findall(r"[A-Za-z_]\w*", finding.subject or "")
        last = next((places[each] for each in reversed(words) if each in places), None)
        # A library reads the end of the path, as an optimiser does its learning rate, under one of the user's lines.
        place = own[-1] if last and own and words[-1] not in places else last
        # Many modules read a `weight`, and the node's own stack tells which.
        if last and own and finding.nodes and words[-1] in re.findall(r"\w+", own[-1].quoted.text):
            place = own[-1]
    if not place and finding.file and (finding.rule == "differs-from-eager" or not is_users_file(finding.file)):
        place = own[-1] if own else next(iter(record.callers), None)
    if not place and not finding.line and finding.nodes:
        # A library added the node out of sight.
        place = record.site
    if place:
        inward = finding.stack[finding.stack.index(place) :] if place in finding.stack else (place,)
        finding = replace(
            finding, file=place.file, line=place.line, stack=inward, places=replace(finding.places, read=place)
        )
    return _with_change(finding, record, own)


def _with_change(finding: Finding, record: GraphRecord, own: list[Location]) -> Finding:
    if finding.rule not in _ABOUT_A_CHANGE or not finding.subject or not record.site:
        return finding
    files = [
        *(each.file or "" for each in (*own, *record.callers)),
        *(each.f_code.co_filename for each in users_frames()),
    ]
    end_of_capture = replace(record.site, line=max(record.snapshot.source, default=record.site.line))
    statement = the_one_that_changes(finding.subject, files, [*record.callers, end_of_capture])
    if statement is None:
        return finding
    message = f"{finding.message} It is assigned at {statement.place.short}."
    return replace(finding, message=message, places=replace(finding.places, changed=statement.place))
