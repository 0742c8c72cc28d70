"""The memory that a graph uses, under the user's names for it."""

from dataclasses import dataclass
from typing import NamedTuple

from .addresses import AddressRange

INPUT, OUTPUT, TEMPORARY, UNNAMED = "input", "output", "temporary", "unnamed"
# These name unnamed memory that a library is known to own.
AUTOCAST_COPY, BLAS_WORKSPACE = "weight copy in autocast's cache", "cuBLAS workspace"


@dataclass(frozen=True)
class Buffer:
    """A piece of memory that a graph uses.

    `role` is INPUT if it existed before the capture, OUTPUT if the capture allocated and kept it, TEMPORARY if the
    capture allocated and dropped it, and otherwise UNNAMED.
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
        """Return the buffer's address range, which is one byte if the size is unknown."""
        return AddressRange(self.address, self.nbytes or 1)

    @property
    def is_named(self) -> bool:
        return self.role in (INPUT, OUTPUT)

    @property
    def layout(self) -> str:
        """Return the known dtype and shape as text, such as `float32[16, 64]`."""
        return (self.dtype or "") + ("" if self.shape is None else f"[{', '.join(map(str, self.shape))}]")

    @property
    def mention(self) -> str:
        """Return the phrase by which a message refers to the buffer."""
        return f"`{self.name}`" if self.is_named else f"the {self.name}"


class Block(NamedTuple):
    """An allocation of the graph's own, live from node `first` to `last`. `buffer` indexes `Snapshot.buffers`."""

    nbytes: int
    first: int
    last: int
    buffer: int | None = None
