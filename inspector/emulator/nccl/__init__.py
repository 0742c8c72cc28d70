"""A stand-in for NCCL between the processes of one machine. Importing `calls` registers its entry points."""

from . import calls

__all__ = ["calls"]
