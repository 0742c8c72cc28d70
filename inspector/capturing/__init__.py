"""Turn a capture, whoever began it, into a snapshot and the graph's dependencies.

Start with `observer.py`. `capture.py` runs the inspector's own captures.
"""
