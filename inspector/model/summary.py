"""The summary of a run: what was checked, the gaps, and where its launches and memory went."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from . import wording
from .findings import Finding, Gap
from .snapshot import EMULATED
from .usage import Usage

_MOST_SHOWN, _MOST_PROCESSES = 3, 2


class GraphShare(NamedTuple):
    """A graph's share of a run's replays and launches."""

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
    """The summary of a run. `launches` counts the kernels, copies and memsets inside replays."""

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
    busiest: list[GraphShare] = field(default_factory=list)
    # `usage` has one entry for each process. `advice` has the largest saving first.
    usage: list[Usage] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)

    def __add__(self, other: "Summary") -> "Summary":
        sums = {key: value + getattr(other, key) for key, value in vars(self).items() if type(value) is int}
        return Summary(
            **sums,
            gaps=list(dict.fromkeys(self.gaps + other.gaps)),
            device=self.device or other.device,
            busiest=busiest(self.busiest + other.busiest),
            usage=self.usage + other.usage,
            advice=list(dict.fromkeys(self.advice + other.advice)),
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
        parts = (
            f"{graphs} checked" if self.checked == self.graphs else f"{self.checked:,} of {graphs} checked",
            wording.count(self.replays, "replay"),
            f"{self.compared:,} compared with eager" if self.compared else "",
            "emulated device" if self.device == EMULATED else self.device,
            self.verdict,
            wording.count(len(self.gaps), "gap") if self.gaps else "",
        )
        return " · ".join(part for part in parts if part)

    @property
    def details(self) -> list[str]:
        """Return the sentences that appear under the headline."""
        return [*(self._of_processes() if self.usage else self.totals), *map(str, self.advice), *map(str, self.gaps)]

    @property
    def brief(self) -> list[str]:
        """Return the lines for a terminal. The usage tables are left to the HTML page and the JSON."""
        return list(map(wording.printable, [self.headline, *map(str, self.advice), *map(str, self.gaps)]))

    def _of_processes(self) -> list[str]:
        """Return each process's usage sentences. Ranks with the same sentences are listed together."""
        groups: dict[tuple[str, ...], list[str]] = {}
        for usage in self.usage:
            if sentences := usage.sentences:
                groups.setdefault(tuple(sentences), []).append(usage.process)
        lines = []
        for said, processes in list(groups.items())[:_MOST_PROCESSES]:
            if len(groups) > 1 or len(processes) > 1:
                lines.append(f"In {wording.listed(processes)}:")
            lines += said
        if len(groups) > _MOST_PROCESSES:
            lines.append("The JSON has the other processes.")
        return lines

    @property
    def totals(self) -> list[str]:
        """Return the sentences for dumps, and for watches that were saved without their `usage`."""
        lines = []
        if self.launches:
            shares = [
                f"{share.launches / self.launches:.0%} in `{share.name}` ({share.site})" for share in self.busiest
            ]
            lines.append(f"Replays ran {wording.count(self.launches, 'launch')}: {wording.listed(shares)}.")
        if self.pool_bytes:
            lines.append(f"The graphs' pools reserved {wording.size(self.pool_bytes)}.")
        return lines

    def as_json(self) -> dict[str, Any]:
        named = {key: [item._asdict() for item in getattr(self, key)] for key in ("gaps", "busiest", "advice")}
        return {**vars(self), **named, "usage": msgspec.to_builtins(self.usage)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Summary":
        gaps = [Gap(**gap) for gap in saved["gaps"]]
        shares = [GraphShare(**share) for share in saved["busiest"]]
        usage = msgspec.convert(saved["usage"], list[Usage])
        advice = [Advice(**item) for item in saved["advice"]]
        return cls(**{**saved, "gaps": gaps, "busiest": shares, "usage": usage, "advice": advice})

    def __repr__(self) -> str:
        return "\n".join(map(wording.printable, [self.headline, *self.details]))


def busiest(shares: Iterable[GraphShare]) -> list[GraphShare]:
    return sorted((share for share in shares if share.launches), key=lambda share: -share.launches)[:_MOST_SHOWN]
