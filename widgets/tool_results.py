"""Keep what Deep and Verify found. Validity cannot see it, so it is shown until the same tool runs again."""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, replace

from ..analysis.diff import Diff
from ..debug.verify import Verification
from ..frontends.api.graph import LiveGraph
from ..graphs.update import UpdateResult
from ..model.findings import ERROR, WARNING, Finding, Report
from ..model.quotes import with_quotes
from ..model.snapshot import Snapshot
from .own_code import CapturedCode

_ADVICE = "Deep looks for the line that differs."
_DIFFERS = Finding("verify", ERROR, "Verify found that the graph and the eager code give different values.", _ADVICE)
_UNSTABLE = Finding("verify", WARNING, "Verify found that two eager runs give different values.", _ADVICE)
_OF_GRAPH: "weakref.WeakKeyDictionary[LiveGraph, ToolResults]" = weakref.WeakKeyDictionary()


@dataclass
class _Result:
    report: Report
    identity: int
    is_stale: bool = False


class ToolResults:
    """The last result of each tool for one graph, which all its panels share."""

    def __init__(self) -> None:
        self._results: dict[str, _Result] = {}
        self._since = ""
        # Deep's last diff is kept with the graph's latest update at that time, to tell which came later.
        self._deep_diff: Diff | None = None
        self._update_before_deep: UpdateResult | None = None

    @classmethod
    def of(cls, graph: LiveGraph) -> "ToolResults":
        return _OF_GRAPH.setdefault(graph, cls())

    def keep_deep(self, report: Report, snapshot: Snapshot, last_update: UpdateResult | None) -> None:
        """Store the findings and gaps of Deep's report that plain Validity does not find in `snapshot`."""
        plain = snapshot.validate()
        known = {finding.identity for finding in plain}
        found = (with_quotes(finding, snapshot) for finding in report if finding.identity not in known)
        own = Report(found, (gap for gap in report.gaps if gap not in plain.gaps))
        self._results["Deep"] = _Result(own, snapshot.identity)
        self._deep_diff, self._update_before_deep = getattr(report, "diff", None), last_update

    def keep_verification(self, result: Verification, snapshot: Snapshot) -> None:
        """Store Verify's result, except for a mismatch that a listed finding already explains."""
        listed = snapshot.validate()
        is_explained = result.finding and result.finding.identity in {finding.identity for finding in listed}
        is_explained = is_explained or any(finding.rule == "differs-from-eager" for finding in listed)
        found = []
        if result.differences and not is_explained:
            found.append(_DIFFERS)
        if result.unstable:
            found.append(_UNSTABLE)
        self._results["Verify"] = _Result(Report(found), snapshot.identity)

    def mark_stale(self, since: str = "a cell has run") -> None:
        self._since = since
        for result in self._results.values():
            result.is_stale = True

    def last_diff(self, graph: LiveGraph) -> tuple[str, Diff] | None:
        """Return a caption and the diff from Deep or from an update, whichever came last."""
        update = graph.last_update
        if self._deep_diff and update is self._update_before_deep:
            return (
                f"Deep's new capture of {CapturedCode(self._deep_diff.after).name}, against the graph.",
                self._deep_diff,
            )
        if update and update.diff:
            outcome, old = ("accepted", "old graph") if update.ok else ("refused", "graph")
            return f"The {outcome} update to {CapturedCode(update.diff.after).name}, against the {old}.", update.diff
        return None

    def added_to(self, snapshot: Snapshot) -> tuple[Report, set[Hashable]]:
        """Return the graph's report with these results added, and the identities of the stale ones."""
        plain = snapshot.validate()
        findings, gaps, stale = list(plain), list(plain.gaps), set()
        for tool, result in self._results.items():
            is_same_graph = result.identity == snapshot.identity
            gaps += result.report.gaps if is_same_graph else []
            for finding in result.report:
                if result.is_stale or not is_same_graph:
                    since = self._since if is_same_graph else "the graph was updated"
                    advice = f"{finding.help} Since then {since}: press {tool} to see whether it is mended."
                    finding = replace(finding, help=advice, nodes=finding.nodes if is_same_graph else ())
                    stale.add(finding.identity)
                findings.append(finding)
        return Report(findings, gaps), stale
