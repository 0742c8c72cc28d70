"""`cudagraph-inspector diff A B` compares two saved graphs."""

import argparse
import json

from ...analysis.diff import Diff
from ...errors import OptionError
from ...model.formats.files import open_file
from ...model.snapshot import Snapshot
from .show import refuse_to_replace


def run(args: argparse.Namespace) -> int:
    if args.output:
        refuse_to_replace(args.output, args.a, args.b)
    diff = Diff(_one_graph(args.a), _one_graph(args.b))
    if args.output:
        diff.save(args.output)
    lists = ("shape_changed", "update_result", "added", "removed", "moved", "added_edges", "removed_edges", "notes")
    changed = [{**change._asdict(), "fields": [field._asdict() for field in change.fields]} for change in diff.changed]
    document = {**{key: getattr(diff, key) for key in lists}, "changed": changed}
    print(json.dumps(document, indent=2) if args.format == "json" else diff.text())
    return int(diff.shape_changed)


def _one_graph(path: str) -> Snapshot:
    if not isinstance(opened := open_file(path), Snapshot):
        raise OptionError(f"{path} has several graphs. Choose one by its number, as in {path}#1.")
    return opened
