"""Groups a snapshot's nodes by the graph that directly contains them."""

from collections.abc import Iterable

from ..model.snapshot import Snapshot


def siblings(snapshot: Snapshot, order: Iterable[int] | None = None) -> dict[int | None, list[int]]:
    """Map each container node to the nodes directly inside it, and None to the top-level nodes.

    The lists are sorted by node number, or follow `order` if it is given.
    """
    found: dict[int | None, list[int]] = {}
    for number in snapshot.graph if order is None else order:
        found.setdefault(snapshot.nodes[number]["parent"], []).append(number)
    return found
