"""Limits on what the readers accept. The largest real graphs seen have about 11,000 nodes, 3 levels and 10 MB."""

from ...errors import FormatError

MAX_BYTES = 512 << 20
MAX_NODES = 1_000_000
MAX_DEPTH = 1000


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise FormatError(f"it has more than {MAX_NODES:,} nodes, which is the limit")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise FormatError(f"its graphs nest more than {MAX_DEPTH:,} deep, which is the limit")
