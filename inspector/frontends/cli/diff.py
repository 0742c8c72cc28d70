"""`cudagraph-inspector diff A B`"""

import argparse
import json

from ...analysis.diff import Diff
from ...errors import OptionError
from ...model.formats.files import open_file
from ...model.snapshot import Snapshot
from .show import refuse_to_replace


def run(given: argparse.Namespace) -> int:
    if given.output:
        refuse_to_replace(given.output, given.a, given.b)
    diff = Diff(_one_graph(given.a), _one_graph(given.b))
    if given.output:
        diff.save(given.output)
    lists = ("shape_changed", "update_result", "added", "removed", "moved", "added_edges", "removed_edges", "notes")
    changed = [{**each._asdict(), "fields": [field._asdict() for field in each.fields]} for each in diff.changed]
    document = {**{key: getattr(diff, key) for key in lists}, "changed": changed}
    print(json.dumps(document, indent=2) if given.format == "json" else diff.text())
    return int(diff.shape_changed)


def _one_graph(path: str) -> Snapshot:
    if not isinstance(opened := open_file(path), Snapshot):
        raise OptionError(f"{path} has several graphs. Choose one by its number, as in {path}#1.")
    return opened
