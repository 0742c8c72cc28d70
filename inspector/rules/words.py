"""Wording that several rules share. Some of it differs between a script and a `%%cudagraph` cell, which has buttons."""

from typing import NamedTuple

from ..model.buffers import OUTPUT
from ..model.nodes import WRITE
from ..model.snapshot import Snapshot


class Words(NamedTuple):
    """Phrases for a cell or for a script. A rule's templates use them as in `{words.update}`."""

    code: str
    capture: str
    update: str
    warm_up: str
    replay: str
    stream: str
    restart: str
    relax: str


_IN_A_CELL = Words(
    code="the cell",
    capture="the cell",
    update="press Exec update",
    warm_up="add --warmup 1",
    replay="Replay",
    stream="cgi.stream()",
    restart="restart the notebook kernel",
    relax="leave --mode out",
)
_IN_A_SCRIPT = Words(
    code="the code",
    capture="the capture",
    update="capture it again",
    warm_up="warm up by running it once",
    replay="a replay",
    stream="the capturing stream",
    restart="restart the process",
    relax="capture in relaxed mode",
)
# Unless SGD is fused, it reads a tensor rate on the host, which breaks a capture. Adam does so unless it is capturable.
TENSOR_LEARNING_RATE = (
    'lr=torch.tensor(rate, device="cuda"), with fused=True if it is SGD, or capturable=True if it is Adam or the like'
)
# The key is the package that an array comes from.
_REFILLS = {"torch": "{}.copy_(new)", "cupy": "{}[...] = new", "numpy": "{}[...] = new", "warp": "{}.assign(new)"}


def words_for(snapshot: Snapshot) -> Words:
    return _IN_A_SCRIPT if snapshot.file else _IN_A_CELL


def how_to_refill(name: str, package: str, is_trained: bool = False) -> str:
    """Return a clause on how to refill an array in place. A raw pointer or an unknown library has no method to name."""
    if package not in _REFILLS:
        return "copy the new values to the old address, as cuMemcpyAsync does"
    mode = " under torch.no_grad()" if is_trained else ""
    return f"refill it in place, as in {_REFILLS[package].format(name)}{mode}"


def how_to_keep(snapshot: Snapshot, buffer: int) -> str:
    """Return the advice for keeping a buffer. An input must also be refilled, or replays silently read stale values."""
    uses = (use for number in snapshot.users[buffer] for use in snapshot.nodes[number]["uses"] if use.buffer == buffer)
    if snapshot.buffers[buffer].role == OUTPUT or all(use.access == WRITE for use in uses):
        return "Keep it for as long as the graph."
    return "Allocate it once, for as long as the graph lives, and copy any new values into it before a replay."
