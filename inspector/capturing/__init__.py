"""From a capture, whoever began it, to a snapshot. Start at `observer.py`; `capture.py` runs our own captures."""
