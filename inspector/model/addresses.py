"""A stretch of memory."""

from typing import NamedTuple


class AddressRange(NamedTuple):
    """`nbytes` of memory from `address` on."""

    address: int
    nbytes: int

    @property
    def end(self) -> int:
        return self.address + self.nbytes

    def holds(self, address: int) -> bool:
        return self.address <= address < self.end

    def overlaps(self, other: "AddressRange") -> bool:
        return self.address < other.end and other.address < self.end
