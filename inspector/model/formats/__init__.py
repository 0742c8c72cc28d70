"""Reads and writes files: snapshots and watches as JSON, and the DOT dumps that the driver writes.

Start with files.py, which recognises a file's format and calls the right reader.
"""
