"""The phrases by which messages refer to nodes, lines and variables."""

import re
from collections.abc import Sequence

from . import wording
from .snapshot import Snapshot


def describe_nodes(snapshot: Snapshot, numbers: Sequence[int]) -> str:
    """Return a phrase such as `node 4 (add, line 3) and 2 more`."""
    node = snapshot.nodes[numbers[0]]
    line = f"line {node['line']}" if node["line"] else None
    # If a library began the capture, its line numbers mean nothing to the user.
    place = next(reversed(node.get("stack", ())), None) if "site-packages" in (snapshot.file or "") else line
    about = wording.clipped(node["name"], 40) + (f", {place}" if place else "")
    others = f" and {len(numbers) - 1:,} more" if len(numbers) > 1 else ""
    return f"node {numbers[0]} ({about}){others}"


def describe_line(snapshot: Snapshot, line: int | None) -> str:
    """Return a phrase such as `line 4 (`if loss.item() > 1:`)`, or `the cell` if the line is unknown."""
    if line is None:
        return "the code" if snapshot.file else "the cell"
    text = wording.clipped(snapshot.source.get(line, "").strip(), 80)
    return f"line {line} (`{text}`)" if text else f"line {line}"


def variable_of(name: str) -> str:
    """Return the variable at the start of a path: `model` for `model[0].weight`."""
    return re.split(r"[.\[]", name)[0]
