"""The account of a run: what was checked, the gaps, and where its launches and memory went."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from . import wording
from .findings import Finding, Gap
from .snapshot import EMULATED
from .usage import Usage

_MOST_SHOWN, _MOST_PROCESSES = 3, 2


class Share(NamedTuple):
    """One graph's part of a run."""

    name: str
    site: str
    replays: int
    launches: int


class Advice(NamedTuple):
    """A change that would save launches, copies or memory."""

    rule: str
    site: str
    message: str
    help: str

    @classmethod
    def of(cls, finding: Finding) -> "Advice":
        return cls(finding.rule, finding.stack[0].short if finding.stack else "", finding.message, finding.help)

    def __str__(self) -> str:
        return f"Advice{f' for {self.site}' if self.site else ''}: {self.message} {self.help} [{self.rule}]"


@dataclass(repr=False)
class Summary:
    """The account of a run. `launches` counts the kernels, copies and memsets inside replays."""

    graphs: int = 0
    checked: int = 0
    replays: int = 0
    compared: int = 0
    errors: int = 0
    warnings: int = 0
    gaps: list[Gap] = field(default_factory=list)
    device: str | None = None
    launches: int = 0
    pool_bytes: int = 0
    busiest: list[Share] = field(default_factory=list)
    # One for each process; and the advice, with that which would save most first.
    usage: list[Usage] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)

    def __add__(self, other: "Summary") -> "Summary":
        sums = {key: value + getattr(other, key) for key, value in vars(self).items() if type(value) is int}
        gaps, shares = list(dict.fromkeys(self.gaps + other.gaps)), busiest(self.busiest + other.busiest)
        usage, advice = self.usage + other.usage, list(dict.fromkeys(self.advice + other.advice))
        return Summary(
            **sums, gaps=gaps, device=self.device or other.device, busiest=shares, usage=usage, advice=advice
        )

    @property
    def verdict(self) -> str:
        if faults := wording.faults(self.errors, self.warnings):
            return faults
        if any(gap.kind == "unfinished-process" for gap in self.gaps):
            return "did not finish"
        if self.checked < self.graphs or not self.graphs:
            return "no errors or warnings in those checked" if self.checked else "not checked"
        return "no errors or warnings"

    @property
    def headline(self) -> str:
        graphs = wording.count(self.graphs, "graph")
        return " · ".join(
            filter(
                None,
                (
                    f"{graphs} checked" if self.checked == self.graphs else f"{self.checked:,} of {graphs} checked",
                    wording.count(self.replays, "replay"),
                    f"{self.compared:,} compared with eager" if self.compared else "",
                    "emulated device" if self.device == EMULATED else self.device,
                    self.verdict,
                    wording.count(len(self.gaps), "gap") if self.gaps else "",
                ),
            )
        )

    @property
    def details(self) -> list[str]:
        """The sentences under the headline."""
        return [*(self._of_processes() if self.usage else self.totals), *map(str, self.advice), *map(str, self.gaps)]

    @property
    def brief(self) -> list[str]:
        """For a terminal, which leaves the tables to the page and the JSON."""
        return list(map(wording.printable, [self.headline, *map(str, self.advice), *map(str, self.gaps)]))

    def _of_processes(self) -> list[str]:
        """The ranks of a job mostly say the same, which is said once."""
        groups: dict[tuple[str, ...], list[str]] = {}
        for usage in self.usage:
            if sentences := usage.sentences:
                groups.setdefault(tuple(sentences), []).append(usage.process)
        lines = []
        for said, processes in list(groups.items())[:_MOST_PROCESSES]:
            lines += [f"In {wording.listed(processes)}:"] * (len(groups) > 1 or len(processes) > 1) + list(said)
        return lines + ["The JSON has the other processes."] * (len(groups) > _MOST_PROCESSES)

    @property
    def totals(self) -> list[str]:
        """All that can be said of dumps, and of watches that were saved without their `usage`."""
        lines = []
        if self.launches:
            shares = [f"{each.launches / self.launches:.0%} in `{each.name}` ({each.site})" for each in self.busiest]
            lines.append(f"Replays ran {wording.count(self.launches, 'launch')}: {wording.listed(shares)}.")
        if self.pool_bytes:
            lines.append(f"The graphs' pools reserved {wording.size(self.pool_bytes)}.")
        return lines

    def as_json(self) -> dict[str, Any]:
        named = {key: [each._asdict() for each in getattr(self, key)] for key in ("gaps", "busiest", "advice")}
        return {**vars(self), **named, "usage": msgspec.to_builtins(self.usage)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Summary":
        gaps, shares = [Gap(**each) for each in saved["gaps"]], [Share(**each) for each in saved["busiest"]]
        usage, advice = msgspec.convert(saved["usage"], list[Usage]), [Advice(**each) for each in saved["advice"]]
        return cls(**{**saved, "gaps": gaps, "busiest": shares, "usage": usage, "advice": advice})

    def __repr__(self) -> str:
        return "\n".join(map(wording.printable, [self.headline, *self.details]))


def busiest(shares: Iterable[Share]) -> list[Share]:
    return sorted((each for each in shares if each.launches), key=lambda each: -each.launches)[:_MOST_SHOWN]
