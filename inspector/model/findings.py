"""What the checks report: findings, and the gaps in what was checked."""

import re
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from .collectives import ranks_text
from .location import Location, Stack

ERROR, WARNING, INFO = "error", "warning", "info"
SEVERITIES = (ERROR, WARNING, INFO)
MOST_FAULTS = 1_000


@dataclass(frozen=True)
class Places:
    """Where a finding's subject was created, changed and read, and where its graph was captured and replayed."""

    made: Location | None = None
    changed: Location | None = None
    captured: Location | None = None
    replayed: Location | None = None
    read: Location | None = None
    # This is the innermost line of an installed package, if the finding is reported at the user's line that called it.
    inner: Location | None = None


@dataclass(frozen=True)
class Finding:
    """A fault, or a piece of advice.

    `file` and `line` locate the user's statement, and `stack` runs inward from there. `subject` is the variable or
    buffer concerned, and `graph` is the graph's name.
    """

    rule: str
    severity: str
    message: str
    help: str
    nodes: tuple[int, ...] = ()
    line: int | None = None
    file: str | None = None
    stack: Stack = ()
    subject: str | None = None
    graph: str | None = None
    places: Places = Places()
    # In a job, these are the ranks that had the finding.
    ranks: tuple[int, ...] = ()
    # A watch's timeline shows the graphs that wrote, overwrote and read the subject, by number. None is eager code.
    course: tuple[int, int, int | None] | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.severity} {self.rule}: {self.message} {self.help}"

    @property
    def message_with_ranks(self) -> str:
        """Return the message, followed by the ranks that had the finding."""
        return f"{self.message} On {ranks_text(self.ranks)}." if self.ranks else self.message

    @property
    def quoted(self) -> str:
        """Return the finding as an exception's message gives it."""
        return f"{self.message} {self.help} [{self.rule}]"

    @property
    def identity(self) -> Hashable:
        """Return a key that is equal for one mistake in every graph that a statement captures, whatever its values."""
        return self.rule, self.severity, self.file, self.line, re.sub(r"\[.*?]", "", self.subject or "")


GapKind = Literal[
    "limit",
    "skipped-check",
    "unchecked-graph",
    "unverified-graph",
    "uncomputed-kernel",
    "unfollowed-process",
    "unfinished-process",
    "uncompared-ranks",
]


class Gap(NamedTuple):
    """Something that was not checked.

    A `limit` is a known bound of the checks that ran. Every other kind is an omission, which fails `--strict`:
    something that should have been checked was left out. docs/watching.md describes each kind.
    """

    message: str
    kind: GapKind

    def __str__(self) -> str:
        return f"{'Limit' if self.kind == 'limit' else 'Not checked'}: {self.message}"


class Report(list[Finding]):
    """A list of findings, worst first, with the `gaps` in what was checked."""

    def __init__(self, findings: Iterable[Finding] = (), gaps: Iterable[Gap] = ()) -> None:
        super().__init__(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))
        self.gaps = list(dict.fromkeys(gaps))
        # A report that was read from a file may be older than some of today's rules.
        self.is_saved = False

    @property
    def skipped(self) -> list[str]:
        """Return the message of each gap."""
        return [gap.message for gap in self.gaps]

    @property
    def faults(self) -> list[Finding]:
        """Return the errors and warnings."""
        return [finding for finding in self if finding.severity != INFO]

    @property
    def omissions(self) -> list[Gap]:
        """Return the gaps that are not known limits: the checks that should have run and did not."""
        return [gap for gap in self.gaps if gap.kind != "limit"]

    @property
    def is_unchecked(self) -> bool:
        """Tell whether there is a graph on which no rule ran."""
        return any(gap.kind == "unchecked-graph" for gap in self.gaps)

    def without(self, rules: Container[str]) -> "Report":
        return Report((finding for finding in self if finding.rule not in rules), self.gaps)

    def worst_by_node(self) -> dict[int, str]:
        return {node: finding.severity for finding in reversed(self) for node in finding.nodes}


class Tally:
    """The distinct faults seen so far, each with the number of replays that had it, up to `MOST_FAULTS`."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[Finding, int]] = {}
        self.is_full = False

    def add(self, finding: Finding, times: int = 1) -> bool:
        """Count the finding, and return True if it is new and was kept."""
        if known := self._seen.get(key := finding.identity):
            first = known[0]
            if finding.places.replayed and not first.places.replayed:
                first = replace(first, places=replace(first.places, replayed=finding.places.replayed))
            self._seen[key] = first, known[1] + times
        elif len(self._seen) < MOST_FAULTS:
            self._seen[key] = finding, times
            return True
        else:
            self.is_full = True
        return False

    def __len__(self) -> int:
        return len(self._seen)

    def __iter__(self) -> Iterator[Finding]:
        return (with_history(finding, times) for finding, times in list(self._seen.values()))

    def joined(self, now: Report) -> Report:
        """Return a report of the tallied faults, and the findings of `now` that are not among them."""
        return Report([*self, *(finding for finding in now if finding.identity not in self._seen)], now.gaps)


def with_history(finding: Finding, times: int = 1) -> Finding:
    """Return the finding with its message extended by how many replays had it, and where the first one is."""
    replay = finding.places.replayed if finding.stack != (finding.places.replayed,) else None
    if times > 1:
        history = f" Seen {times:,} times{f', first at {replay.short}' if replay else ''}."
    else:
        history = f" The replay is at {replay.short}." if replay else ""
    return replace(finding, message=finding.message + history)
