"""Decides whether a graph is legible with nothing folded."""

from ..model.snapshot import Snapshot
from .structure import Structure

# A graph this small reads best with every node visible. No fold has more items, so each opens to one screen.
SMALL_GRAPH = 25
# The canvas holds this many letters across, and this many two-line boxes down, at a legible zoom.
_LETTERS, _ROWS = 135, 18
_MOST_BOXES = 64
_EDGES_FOR_EACH_BOX = 1.5
# A box's number, padding and gap take this many letters beside its name.
_AROUND_A_NAME = 8
_LONGEST_TITLE = 56


def fits_unfolded(snapshot: Snapshot, structure: Structure) -> bool:
    """Tell whether every node fits on the canvas, laid out either downward or sideways."""
    nodes = snapshot.nodes
    count = len(nodes) - len(structure.host_of)
    if count <= SMALL_GRAPH:
        return True
    if count > _MOST_BOXES or any(node["parent"] is not None for node in nodes):
        return False
    boxes = structure.in_order(range(len(nodes)))
    if sum(len(structure.before[number]) for number in boxes) > _EDGES_FOR_EACH_BOX * count:
        return False

    def letters(number: int) -> float:
        line = nodes[number]["line"]
        title = 0 if line is None else min(len(snapshot.source.get(line, "")) + _AROUND_A_NAME, _LONGEST_TITLE)
        return max(len(nodes[number]["name"]) / 2, title) + _AROUND_A_NAME

    rows = [list(map(letters, row)) for row in structure.rows(boxes)]
    most_rows = _ROWS if all(node["line"] is None for node in nodes) else _ROWS / 1.5
    fits_downward = len(rows) <= most_rows and max(map(sum, rows)) <= _LETTERS
    return fits_downward or (max(map(len, rows)) <= most_rows and sum(map(max, rows)) <= _LETTERS)
