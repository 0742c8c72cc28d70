"""Gather what the variables, the libraries and the driver know about memory around one capture."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ...integrations.observations import Observations
from ...integrations.setup import PoolId
from ...model.addresses import AddressRange
from ...model.location import Location
from ...variables.scan import Path, Scan
from ...variables.scope import Variables
from ...variables.usage import VariableUsage
from ..reading import Reads
from .address_space import AddressSpace


@dataclass
class Evidence:
    """The input of memory naming. `before` and `after` are scans of the variables on either side of the run."""

    usage: VariableUsage
    before: Scan
    after: Scan
    seen: Observations
    space: AddressSpace
    # The private pools that the graph allocated from.
    pools: Collection[PoolId] = ()
    # The names that a function's locals gave to addresses when it returned.
    local_names: dict[int, str] = field(default_factory=dict)
    # Returns where an array from before the capture was made, if that was seen.
    made_at: Callable[[AddressRange], Location | None] = lambda span: None
    # Tells whether another graph's node allocates an address, which the driver knows only after a launch.
    is_graph_allocation: Callable[[int], bool] = lambda address: False
    # The host's random generators that the run drew from, each with its line.
    drawn: dict[str, int | None] = field(default_factory=dict)
    variables: Variables = field(default_factory=lambda: Variables({}))
    # A library will capture the backward pass of this code separately.
    is_graphed_forward: bool = False
    # False if the scans have only what the code read and stored.
    has_scanned_all: bool = True
    # `slice_reads` takes the paths to host memory that the graph uses, and returns the relevant reads. `reads` keeps
    # its result.
    slice_reads: Callable[[set[Path]], Reads] = lambda used: Reads()
    reads: Reads = field(default_factory=Reads)

    @functools.cached_property
    def pool(self) -> list[AddressRange]:
        return self.space.ranges_of(self.pools)

    @functools.cached_property
    def arrays_afterwards(self) -> set[tuple[Path, int]]:
        """Return the address that each path referred to when the run ended."""
        return {(path, array.address) for path, array in self.after.arrays}
