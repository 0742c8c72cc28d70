"""Which nodes use a buffer, by how much is known of the use."""

from ..model.nodes import READ
from ..model.snapshot import Snapshot


def sure_users(snapshot: Snapshot, buffer: int) -> list[int]:
    """The nodes that use the buffer, leaving out those where the address may be stale padding."""
    return [
        number
        for number in snapshot.users.get(buffer, ())
        if any(use.buffer == buffer and use.certain for use in snapshot.nodes[number]["uses"])
    ]


def possible_writers(snapshot: Snapshot, buffer: int) -> list[int]:
    """The nodes that use the buffer and are not known only to read it."""
    return [
        number
        for number in snapshot.users.get(buffer, ())
        if any(use.buffer == buffer and use.access != READ for use in snapshot.nodes[number]["uses"])
    ]
