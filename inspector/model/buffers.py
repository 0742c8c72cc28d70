"""Memory that a graph uses, under the user's name for it."""

from dataclasses import dataclass
from typing import NamedTuple

from .addresses import AddressRange

INPUT, OUTPUT, TEMPORARY, UNNAMED = "input", "output", "temporary", "unnamed"
# What nameless memory is called where a library is known to own it.
AUTOCAST_COPY, BLAS_WORKSPACE = "weight copy in autocast's cache", "cuBLAS workspace"


@dataclass(frozen=True)
class Buffer:
    """Memory that a graph uses.

    `role` says whether it existed before the capture, was made by it and kept, made and dropped, or has no name.
    """

    name: str
    address: int
    nbytes: int | None
    role: str
    space: str = "device"
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    line: int | None = None
    aliases: tuple[str, ...] = ()

    @property
    def range(self) -> AddressRange:
        """One byte if its size is unknown."""
        return AddressRange(self.address, self.nbytes or 1)

    @property
    def is_named(self) -> bool:
        return self.role in (INPUT, OUTPUT)

    @property
    def layout(self) -> str:
        """`float32[16, 64]`, as far as it is known."""
        return (self.dtype or "") + ("" if self.shape is None else f"[{', '.join(map(str, self.shape))}]")

    @property
    def mention(self) -> str:
        """How a sentence refers to it."""
        return f"`{self.name}`" if self.is_named else f"the {self.name}"


class Block(NamedTuple):
    """Memory of the graph's own that is alive from node `first` to node `last`. It holds `Snapshot.buffers[buffer]`."""

    nbytes: int
    first: int
    last: int
    buffer: int | None = None
