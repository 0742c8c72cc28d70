"""How the emulated device tells a watch that a kernel computed nothing. Neither of the two imports the other."""

from collections.abc import Callable

from ..model import wording
from ..model.findings import Gap
from ..model.kernel_names import kernel_attributes

# Each is called on a stream's thread.
listeners: list[Callable[[Gap], None]] = []


def report_uncomputed(symbol: str) -> None:
    for listener in listeners:
        name = wording.clipped(kernel_attributes(symbol)["name"] or symbol, 40)
        message = f"The emulated device runs nothing for `{name}`, so what depends on that has no real value."
        listener(Gap(message, "uncomputed-kernel"))
