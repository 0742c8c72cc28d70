"""One trace and one verdict, from those of a job's processes or machines."""

import dataclasses
from collections.abc import Collection, Sequence

from ...errors import OptionError
from ...model.findings import ERROR, Report
from ...model.formats.files import open_file
from ...model.snapshot import Snapshot
from ...model.trace import Trace
from ...rules import cuda_error, nothing_checked, rank_mismatch


def merged(traces: Sequence[Trace]) -> Trace:
    """With its ranks compared afresh, since a machine's own file knew only some of them."""
    trace = Trace.merged(list(traces))
    outdated = {gap for each in traces if each.ranks for gap in rank_mismatch.compare(each.ranks).gaps}
    now, rule = rank_mismatch.compare(trace.ranks), rank_mismatch.RULE.name
    earlier = [dataclasses.replace(each, ranks=()) for each in trace.report if each.rule == rule]
    # A rank may have seen a parting while it was still among the launches that are kept.
    found = now if any(each.line for each in now) or not earlier else earlier
    gaps = [each for each in trace.report.gaps if each not in outdated] + now.gaps
    trace.report = Report([*(each for each in trace.report if each.rule != rule), *found], gaps)
    for graph in trace.graphs if found or earlier else ():
        if (report := graph.snapshot.report) is not None:
            own = [*(e for e in report if e.rule != rule), *(e for e in found if e.graph == graph.snapshot.name)]
            graph.snapshot = dataclasses.replace(graph.snapshot, report=Report(own, report.gaps))
    return trace


def judged(trace: Trace, ignored: Collection[str], lacks_gpu: bool = False) -> Trace:
    """With the findings that decide its verdict."""
    rule = nothing_checked.RULE.name
    findings = [each for each in trace.report if each.rule != rule]
    # A parent raises its child's CUDA error again, which the child may have explained.
    if any(each.severity == ERROR and each.rule != cuda_error.RULE.name for each in findings):
        findings = [each for each in findings if each.rule != cuda_error.RULE.name]
    if not trace.totals.graphs:
        new = nothing_checked.finding(lacks_gpu, is_explained=bool(Report(findings).faults))
        findings.append(next((each for each in trace.report if each.rule == rule), new))
    return dataclasses.replace(trace, report=Report(findings, trace.report.gaps).without(ignored))


def fails(report: Report, strict: bool) -> bool:
    return bool(report.faults or (strict and report.omissions))


def open_files(paths: Sequence[str]) -> Snapshot | Trace:
    """Several must be saved watches, which are merged."""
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
