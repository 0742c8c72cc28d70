"""Merge the traces of a job's processes or machines into one trace and one verdict."""

import dataclasses
from collections.abc import Collection, Sequence

from ...errors import OptionError
from ...model.findings import ERROR, Report
from ...model.formats.files import open_file
from ...model.snapshot import Snapshot
from ...model.trace import Trace
from ...rules import cuda_error, nothing_checked, rank_mismatch


def merged(traces: Sequence[Trace]) -> Trace:
    """Merge traces and compare their ranks again, since one machine's file knew only some of the ranks."""
    trace = Trace.merged(list(traces))
    outdated = {gap for part in traces if part.ranks for gap in rank_mismatch.compare(part.ranks).gaps}
    now, rule = rank_mismatch.compare(trace.ranks), rank_mismatch.RULE.name
    earlier = [dataclasses.replace(finding, ranks=()) for finding in trace.report if finding.rule == rule]
    # An earlier comparison may have located a mismatch among launches that have since been dropped from the logs.
    found = now if any(finding.line for finding in now) or not earlier else earlier
    gaps = [gap for gap in trace.report.gaps if gap not in outdated] + now.gaps
    trace.report = Report([*(finding for finding in trace.report if finding.rule != rule), *found], gaps)
    if not found and not earlier:
        return trace
    for graph in trace.graphs:
        if (report := graph.snapshot.report) is not None:
            own = [
                *(finding for finding in report if finding.rule != rule),
                *(finding for finding in found if finding.graph == graph.snapshot.name),
            ]
            graph.snapshot = dataclasses.replace(graph.snapshot, report=Report(own, report.gaps))
    return trace


def judged(trace: Trace, ignored: Collection[str], lacks_gpu: bool = False) -> Trace:
    """Return the trace with the findings that decide its verdict."""
    rule = nothing_checked.RULE.name
    findings = [finding for finding in trace.report if finding.rule != rule]
    # A parent raises its child's CUDA error again, which the child may have explained.
    if any(finding.severity == ERROR and finding.rule != cuda_error.RULE.name for finding in findings):
        findings = [finding for finding in findings if finding.rule != cuda_error.RULE.name]
    if not trace.totals.graphs:
        new = nothing_checked.finding(lacks_gpu, is_explained=bool(Report(findings).faults))
        findings.append(next((finding for finding in trace.report if finding.rule == rule), new))
    return dataclasses.replace(trace, report=Report(findings, trace.report.gaps).without(ignored))


def fails(report: Report, strict: bool) -> bool:
    return bool(report.faults or (strict and report.omissions))


def open_files(paths: Sequence[str]) -> Snapshot | Trace:
    """Open one file, or merge several, which must all be saved watches."""
    if not paths[1:]:
        return open_file(paths[0])
    traces: list[Trace] = []
    seen: dict[tuple[str, int, float], str] = {}
    for path in dict.fromkeys(paths):
        if not isinstance(trace := open_file(path), Trace) or trace.is_of_dumps:
            raise OptionError(f"Only saved watches can be merged, and {path} is not one. Give it by itself.")
        for log in trace.ranks:
            if (other := seen.setdefault((log.world, log.rank, log.began), path)) != path:
                raise OptionError(f"{other} and {path} both have rank {log.rank} of one job. Leave one of them out.")
        traces.append(trace)
    trace = merged(traces)
    return judged(trace, ()) if trace.totals.graphs else trace
