"""The program died of a CUDA error that no other finding explains.

A fault in a replay is reported by whichever later call next waits for the GPU, so the line is where it surfaced. The
finding also names the graph that was replayed last. The rest of the program was not checked.

    index.fill_(table.size(0))
    graph.replay()
    print(out)   # CUDA error: device-side assert triggered

Instead, keep the indices in range. A wait after each replay shows which one faults, and `replay(locate=True)` names
the node.
"""

import re

from ..model import wording
from ..model.events import Replayed
from ..model.findings import ERROR, Finding
from ..model.location import Location
from .rule import Rule, RuleKind

RULE = Rule("cuda-error", ERROR, kind=RuleKind.REPORTED)

_LOCATE = "An earlier launch may be the cause. To find it, call torch.cuda.synchronize() or the like after each replay."
# torch, Triton, CuPy, Warp and the bindings start CUDA's part of a message this way. Earlier text may be the user's.
_ERROR = re.compile(
    r"(CUDA (driver |runtime )?error|CUDA out of memory|Triton Error \[CUDA|cuDNN error|cudaError[A-Z]|CUDA_ERROR_"
    r"|CU(BLAS|DNN|SOLVER|SPARSE)_STATUS_)[^.\n]*"
)


def of_poisoned_context(code: str, last: Replayed | None) -> Finding:
    """Return the finding for a process that ended after a GPU fault which it caught or never waited for."""
    message = f"The process ended with CUDA unusable, after a fault on the GPU ({code}).{_after(last)}"
    return RULE.finding_at(last.origin.place if last else None, message, _LOCATE)


def _after(last: Replayed | None) -> str:
    place = last and last.origin.place
    return f" The last replay was of `{last.graph.name}`, at {place.short}." if last and place else ""


def of_exception(text: str, place: Location | None, last: Replayed | None, is_sticky: bool) -> Finding | None:
    """Return the finding for an exception raised at `place`, or None if its text shows no CUDA error."""
    if not (match := _ERROR.search(text)):
        return None
    message = f"The program died of this error: {wording.clipped(match[0], 120)}.{_after(last if is_sticky else None)}"
    remedy = (
        _LOCATE if is_sticky else "The traceback shows the call that failed. The rest of the program was not checked."
    )
    if "out of memory" in match[0].lower().replace("_", " "):
        remedy = "A graph keeps its pool for as long as it lives. Drop the graphs that you no longer need, or use less."
    return RULE.finding_at(place, message, remedy)
