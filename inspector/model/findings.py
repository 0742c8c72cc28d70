"""What Validity reports: findings, and the gaps in what it checked."""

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
    """Where a finding's subject was made, changed and read, and where its graph was captured and replayed."""

    made: Location | None = None
    changed: Location | None = None
    captured: Location | None = None
    replayed: Location | None = None
    read: Location | None = None
    # The innermost line of an installed package, when the finding stands at the user's line above it.
    inner: Location | None = None


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing. `file` and `line` are the user's statement; `stack` runs inward.

    `subject` is the variable or buffer that it is about, and `graph` the name of the graph.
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
    # In a job of several ranks, those that had it.
    ranks: tuple[int, ...] = ()
    # For a watch's timeline: the numbers of the graphs that wrote, overwrote and read the subject. None is eager code.
    course: tuple[int, int, int | None] | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.severity} {self.rule}: {self.message} {self.help}"

    @property
    def told(self) -> str:
        """Its message, and its ranks."""
        return f"{self.message} On {ranks_text(self.ranks)}." if self.ranks else self.message

    @property
    def quoted(self) -> str:
        """As an exception's message gives it."""
        return f"{self.message} {self.help} [{self.rule}]"

    @property
    def identity(self) -> Hashable:
        """The same for one mistake in each graph that a statement captures, and whatever value it has now."""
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
    """Findings, worst first, and the `gaps` in what was checked."""

    def __init__(self, findings: Iterable[Finding] = (), gaps: Iterable[Gap] = ()) -> None:
        super().__init__(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))
        self.gaps = list(dict.fromkeys(gaps))
        # Read from a file, and so perhaps older than some of today's rules.
        self.is_saved = False

    @property
    def skipped(self) -> list[str]:
        """A sentence for each gap."""
        return [each.message for each in self.gaps]

    @property
    def faults(self) -> list[Finding]:
        """The errors and warnings."""
        return [each for each in self if each.severity != INFO]

    @property
    def omissions(self) -> list[Gap]:
        """The gaps that left something out altogether."""
        return [each for each in self.gaps if each.kind != "limit"]

    @property
    def is_unchecked(self) -> bool:
        """Whether no rule ran on its graph, or on one of its graphs."""
        return any(each.kind == "unchecked-graph" for each in self.gaps)

    def without(self, rules: Container[str]) -> "Report":
        return Report((each for each in self if each.rule not in rules), self.gaps)

    def worst_by_node(self) -> dict[int, str]:
        return {node: finding.severity for finding in reversed(self) for node in finding.nodes}


class Tally:
    """Faults as they were met, each once, with the number of replays that had it. It keeps `MOST_FAULTS`."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[Finding, int]] = {}
        self.is_full = False

    def add(self, finding: Finding, times: int = 1) -> bool:
        """Whether it is new."""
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
        return (with_history(*each) for each in list(self._seen.values()))

    def joined(self, now: Report) -> Report:
        """These, and the findings of `now` that are not among them."""
        return Report([*self, *(each for each in now if each.identity not in self._seen)], now.gaps)


def with_history(finding: Finding, times: int = 1) -> Finding:
    """Its message also says where the first replay that had it is, and how many did."""
    replay = finding.places.replayed if finding.stack != (finding.places.replayed,) else None
    if times > 1:
        history = f" Seen {times:,} times{f', first at {replay.short}' if replay else ''}."
    else:
        history = f" The replay is at {replay.short}." if replay else ""
    return replace(finding, message=finding.message + history)
