"""A stand-in for NCCL between the processes of one machine. Start with `calls.py`, then `operations.py`.

Importing `calls` registers the entry points. The nodes that a collective leaves in a graph follow NCCL 2.30's source,
and have not been compared with the real library.
"""

from . import calls

__all__ = ["calls"]
