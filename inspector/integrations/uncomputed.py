"""Let the emulated device tell a watch that a kernel computed nothing, without either importing the other."""

from collections.abc import Callable

from ..model import wording
from ..model.findings import Gap
from ..model.kernel_names import kernel_attributes

# The listeners are called on a stream's thread.
listeners: list[Callable[[Gap], None]] = []


def short_name(symbol: str) -> str:
    return wording.clipped(kernel_attributes(symbol)["name"] or symbol, 40)


def report_uncomputed(symbol: str, reason: str | None = None) -> None:
    for listener in listeners:
        name, why = short_name(symbol), f" ({reason})" if reason else ""
        message = f"The emulated device runs nothing for `{name}`{why}, so what depends on that has no real value."
        listener(Gap(message, "uncomputed-kernel"))
