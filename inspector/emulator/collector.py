"""No garbage is collected unasked while a stream is busy.

A finalizer that frees memory waits for the streams, or for an allocator that is waiting for them. On a stream's own
thread that never ends. The threshold is used, so that `gc.enable` and `gc.disable` remain the program's own.
"""

import gc

_busy_streams = 0
_threshold = 0


def pause() -> None:
    global _busy_streams, _threshold
    _busy_streams += 1
    if current := gc.get_threshold()[0]:
        _threshold = current
        gc.set_threshold(0)


def resume() -> None:
    global _busy_streams
    _busy_streams -= 1
    if not _busy_streams:
        restore()


def restore() -> None:
    """Also for a forked child, which has none of the streams' threads."""
    global _threshold
    if _threshold and not gc.get_threshold()[0]:
        gc.set_threshold(_threshold)
    _threshold = 0
