"""The driver API, with one module for each chapter of cuda.h. Start with `stream.py`.

Importing a module registers its entry points.
"""

from . import device, executable_nodes, graph, launch, library, memory, node, pools, stream, unsupported, virtual_memory

__all__ = [
    "device",
    "executable_nodes",
    "graph",
    "launch",
    "library",
    "memory",
    "node",
    "pools",
    "stream",
    "unsupported",
    "virtual_memory",
]
