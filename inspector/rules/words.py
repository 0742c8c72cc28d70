"""The advice that differs between a `%%cudagraph` cell, which has buttons and flags, and a script."""

from typing import NamedTuple

from ..model.snapshot import Snapshot


class Words(NamedTuple):
    """Each is part of a sentence. A rule's templates have them as `{words.update}`."""

    code: str
    capture: str
    update: str
    warm_up: str
    replay: str
    stream: str


_IN_A_CELL = Words("the cell", "the cell", "press Exec update", "add --warmup 1", "Replay", "cgi.stream()")
_IN_A_SCRIPT = Words(
    "the code", "the capture", "capture it again", "warm up by running it once", "a replay", "the capturing stream"
)


def words_for(snapshot: Snapshot) -> Words:
    return _IN_A_SCRIPT if snapshot.file else _IN_A_CELL
