"""No garbage is collected unasked while a stream is busy, or during a driver call.

A finalizer that frees memory waits for the streams, or for an allocator that is waiting for them or for the driver. On
a stream's own thread, or inside the driver, that never ends. The threshold is used, so that `gc.enable` and
`gc.disable` remain the program's own. A pause begins before the driver's lock is taken and ends after it is released,
so the functions here have no lock of their own, and the order of their steps matters.
"""

import gc

_pauses = 0
_threshold = 0


def pause() -> None:
    global _pauses, _threshold
    _pauses += 1
    if current := gc.get_threshold()[0]:
        gc.set_threshold(0)
        _threshold = current


def resume() -> None:
    global _pauses
    _pauses -= 1
    if not _pauses:
        restore()
        # Another thread may have begun a pause meanwhile.
        if _pauses:
            pause()
            resume()


class _Paused:
    def __enter__(self) -> None:
        pause()

    def __exit__(self, *_: object) -> None:
        resume()


paused = _Paused()


def restore() -> None:
    """Also for a forked child, which has none of the streams' threads."""
    global _threshold
    saved, _threshold = _threshold, 0
    if saved and not gc.get_threshold()[0]:
        gc.set_threshold(saved)
