"""Picks the kernels that best describe a group of nodes."""

import functools
import re
from collections import Counter
from collections.abc import Iterable

from ..model.nodes import Node

# The most informative names come first. A name that matches no pattern ranks after these, and a commonplace one last.
_LANDMARKS = ("attention", "AllReduce|AllGather|ReduceScatter|SendRecv", "conv|fft", "adam|sgd", "gemm|gemv")
_COMMONPLACE = re.compile(
    r"(foreach )?(add|sub|mul|div|neg|pow|sqrt|rsqrt|reciprocal|mean|sum|fill|copy|cast|cat|clamp|where|arange|sin|cos"
    r"|compare|epilogue|split-k|nchw|nhwc|memset|allocation|free|empty|event)([^a-z]|$)"
)


@functools.lru_cache(maxsize=4096)
def _rank(name: str) -> int:
    if _COMMONPLACE.match(name):
        return len(_LANDMARKS) + 1
    return next((rank for rank, pattern in enumerate(_LANDMARKS) if re.search(pattern, name)), len(_LANDMARKS))


def is_landmark(node: Node) -> bool:
    """Tell whether the node is one of the kernels that do a model's main work, such as attention or a GEMM."""
    return _rank(node["name"]) < len(_LANDMARKS)


def ranked_names(nodes: Iterable[Node]) -> list[str]:
    """Return the distinct node names without their library, the most informative first."""
    counts = Counter(node["name"] for node in nodes)
    return list(dict.fromkeys(name.partition(" (")[0] for name in sorted(counts, key=_rank)))
