"""`cudagraph-inspector check FILE`"""

import argparse
import dataclasses
import json

from .. import rules
from ..errors import OptionError
from ..formats.files import open_file
from ..model import wording
from ..model.findings import ERROR, WARNING, Report
from ..model.trace import Trace
from ..render import labels, overview, text


def check_rule_names(names: list[str]) -> None:
    known = sorted(module.RULE.name for module in rules.all_rules())
    for name in (each for each in names if each not in known):
        raise OptionError(f"There is no rule {name!r} to ignore. The rules are {', '.join(known)}.")


def fails(report: Report, strict: bool) -> bool:
    return any(finding.severity == ERROR or (strict and finding.severity == WARNING) for finding in report)


def run(given: argparse.Namespace) -> int:
    check_rule_names(given.ignore)
    opened = open_file(given.file)
    whole = opened.validate()
    report = Report((finding for finding in whole if finding.rule not in given.ignore), whole.skipped)
    failed = fails(report, given.strict)
    if isinstance(opened, Trace):
        nodes = sum(len(each.snapshot.graph) for each in opened.graphs)
        title = overview.title(dataclasses.replace(opened, report=report))
    else:
        nodes, title = len(opened.graph), f"{labels.summary(opened)}: {text.verdict(report)}"
    if given.format == "json":
        about = {"file": given.file, "device": opened.device, "nodes": nodes, "ok": not failed}
        findings = [dataclasses.asdict(finding) for finding in report]
        print(json.dumps({**about, "findings": findings, "skipped": report.skipped, "notes": opened.notes}, indent=2))
    else:
        print("\n".join([*map(wording.printable, (title, *opened.notes)), *text.finding_lines(report)]))
    return int(failed)
