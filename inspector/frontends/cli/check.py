"""`cudagraph-inspector check FILE` reports the findings of a saved graph or watch."""

import argparse
import json

from ... import rules
from ...errors import OptionError
from ...model import wording
from ...model.formats.snapshot_json import report_document
from ...model.trace import Trace
from ...render import labels, overview, text
from ...watching.jobs.verdict import fails, judged, open_files


def check_rule_names(names: list[str]) -> None:
    known = sorted(module.RULE.name for module in rules.all_rules())
    for name in names:
        if name not in known:
            raise OptionError(f"There is no rule {name!r} to ignore. The rules are {', '.join(known)}.")


def run(args: argparse.Namespace) -> int:
    check_rule_names(args.ignore)
    opened = open_files(args.files)
    if isinstance(opened, Trace):
        trace = judged(opened, args.ignore)
        report, title = trace.report, overview.title(trace)
    else:
        report = opened.validate().without(args.ignore)
        trace = Trace.of_dumps(args.files[0], [opened.copy(report=report)])
        title = f"{labels.summary(opened)}: {text.verdict(report)}"
        trace.report = report
    source = None if isinstance(opened, Trace) else opened
    failed = fails(report, args.strict)
    if args.format == "json":
        nodes = sum(len(graph.snapshot.graph) for graph in trace.graphs)
        about = {"file": args.files[0], "device": opened.device, "nodes": nodes, "ok": not failed}
        print(
            json.dumps(
                {**about, **report_document(report), "notes": opened.notes, "summary": trace.summary().as_json()},
                indent=2,
            )
        )
    else:
        print("\n".join([*map(wording.printable, (title, *opened.notes)), *text.finding_lines(report, source)]))
    return int(failed)
