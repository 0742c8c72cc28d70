"""The driver's functions, by chapter of cuda.h. Importing a chapter registers its entry points."""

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
