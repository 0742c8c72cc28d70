"""`cudagraph-inspector check FILE`"""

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
    for name in (each for each in names if each not in known):
        raise OptionError(f"There is no rule {name!r} to ignore. The rules are {', '.join(known)}.")


def run(given: argparse.Namespace) -> int:
    check_rule_names(given.ignore)
    opened = open_files(given.files)
    if isinstance(opened, Trace):
        trace = judged(opened, given.ignore)
        report, title = trace.report, overview.title(trace)
    else:
        report = opened.validate().without(given.ignore)
        trace, title = (
            Trace.of_dumps(given.files[0], [opened.copy(report=report)]),
            f"{labels.summary(opened)}: {text.verdict(report)}",
        )
        trace.report = report
    source = None if isinstance(opened, Trace) else opened
    failed = fails(report, given.strict)
    if given.format == "json":
        nodes = sum(len(each.snapshot.graph) for each in trace.graphs)
        about = {"file": given.files[0], "device": opened.device, "nodes": nodes, "ok": not failed}
        print(
            json.dumps(
                {**about, **report_document(report), "notes": opened.notes, "summary": trace.summary().as_json()},
                indent=2,
            )
        )
    else:
        print("\n".join([*map(wording.printable, (title, *opened.notes)), *text.finding_lines(report, source)]))
    return int(failed)
