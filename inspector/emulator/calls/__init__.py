"""The driver's functions, by chapter of cuda.h. Importing a chapter registers its entry points."""

from . import device, graph, launch, memory, node, stream, virtual_memory

__all__ = ["device", "graph", "launch", "memory", "node", "stream", "virtual_memory"]
