"""A graph on the device, with everything that must live as long as it does."""

import weakref
from dataclasses import dataclass, field

from ..driver import graphs
from ..frameworks.owners import Owner
from ..model.snapshot import Snapshot
from . import resources
from .memory.ledger import Ledger
from .placement import Placement

# Recordings whose outputs hold no value yet, so that a graph which reads one can be told.
unlaunched: "weakref.WeakSet[Recording]" = weakref.WeakSet()


@dataclass(eq=False)
class Recording:
    """It refers to none of the user's names."""

    placement: Placement
    graph: int | None = None
    snapshot: Snapshot = field(default_factory=Snapshot)
    ledger: Ledger | None = None
    held_bytes: int = 0
    launches: int = 0
    # For a borrowed graph. `graph` is then our clone of it, or None if it cannot be cloned.
    owner: Owner | None = None
    owners_number: int | None = None
    # After `a.update(b)`, two live graphs rest on one recording.
    users: int = 1

    @property
    def handle(self) -> int:
        return self.graph or (self.owner.handle() if self.owner else 0)

    def _release(self) -> None:
        if self.graph is not None:
            graphs.destroy(self.graph)
        self.graph = self.ledger = self.owner = None
        self.placement.release()

    def release_after(self) -> None:
        """Once its last user has let go, and its stream is idle."""
        self.users -= 1
        if not self.users:
            unlaunched.discard(self)
            resources.release_later(self.placement.context, self.placement.own_stream, self._release)
