"""Which kernels tell most about a stretch of nodes."""

import functools
import re
from collections import Counter
from collections.abc import Iterable

from ..model.nodes import Node

# Most telling first. A name that matches none comes after these, and the commonplace ones last.
_TELLING = ("attention", "AllReduce|AllGather|ReduceScatter|SendRecv", "conv|fft", "adam|sgd", "gemm|gemv")
_COMMONPLACE = re.compile(
    r"(foreach )?(add|sub|mul|div|neg|pow|sqrt|rsqrt|reciprocal|mean|sum|fill|copy|cast|cat|clamp|where|arange|sin|cos"
    r"|compare|epilogue|split-k|nchw|nhwc|memset|allocation|free|empty|event)([^a-z]|$)"
)


@functools.lru_cache(maxsize=4096)
def _rank(name: str) -> int:
    if _COMMONPLACE.match(name):
        return len(_TELLING) + 1
    return next((rank for rank, pattern in enumerate(_TELLING) if re.search(pattern, name)), len(_TELLING))


def is_landmark(node: Node) -> bool:
    """Whether it is one of the kernels that do a model's real work."""
    return _rank(node["name"]) < len(_TELLING)


def telling_names(nodes: Iterable[Node]) -> list[str]:
    """Each name once, without its library."""
    counts = Counter(node["name"] for node in nodes)
    return list(dict.fromkeys(name.partition(" (")[0] for name in sorted(counts, key=_rank)))
