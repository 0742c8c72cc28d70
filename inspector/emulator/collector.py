"""Pause automatic garbage collection while a stream is busy, and during a driver call.

A finalizer that frees memory waits for the streams, or for an allocator that is waiting for them or for the driver. On
a stream's own thread, or inside the driver, that wait never ends. The pause changes the threshold, so `gc.enable` and
`gc.disable` stay under the program's control. A pause begins before the driver's lock is taken and ends after it is
released, so these functions have no lock of their own, and the order of their steps matters.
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
    """Restore the threshold. A forked child calls this too, since it has none of the streams' threads."""
    global _threshold
    saved, _threshold = _threshold, 0
    if saved and not gc.get_threshold()[0]:
        gc.set_threshold(saved)
