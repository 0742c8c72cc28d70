"""Nothing was recorded.

The cell did only CPU work, or launched on a stream that is not being captured. torch, Triton, CuPy and Warp are put on
the capture stream for you; other libraries have to be given it. JAX owns its streams and cannot be captured. A
capture also comes out empty when the model is on one device and another is current. Under a watch, a capture whose
code could launch nothing, such as one that keeps a pool alive, is a fault only if it is replayed.

    cuLaunchKernel(kernel, ..., my_stream, ...)

Instead:

    cuLaunchKernel(kernel, ..., cgi.stream(), ...)
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.mentions import describe_line
from ..model.snapshot import Snapshot
from .escaped_work import on_other_device
from .rule import Rule
from .words import words_for

RULE = Rule("empty-graph", ERROR)

_ADVICE = {
    "numba": "Numba takes cuda.external_stream(int(cgi.stream())).",
    "cuda.core": "cuda.core takes Stream.from_handle(int(cgi.stream())).",
    "cudnn": "cuDNN takes cudnn.set_stream(handle, int(cgi.stream())).",
    "jax": "JAX owns its streams, so its work cannot be captured.",
}


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    if not snapshot.nodes and (other := facts.other_device):
        does, remedy = on_other_device(snapshot, other)
        message = f"Nothing was recorded: {describe_line(snapshot, other.line)} {does}."
        subject = other.names[0] if other.names else None
        yield RULE.finding(snapshot, message, remedy, line=other.line, subject=subject)
    elif not snapshot.nodes:
        advice = [_ADVICE[library] for library in facts.libraries if library in _ADVICE and not snapshot.file]
        why = "the code did only CPU work, or launched on a stream that was not being captured"
        if facts.stray_line:
            why = f"{describe_line(snapshot, facts.stray_line)} launched on a stream that was not being captured"
        remedy = " ".join(
            [f"Launch on {words_for(snapshot).stream}, and check that the arrays are on the GPU.", *advice]
        )
        yield RULE.finding(snapshot, f"Nothing was recorded: {why}.", remedy, line=facts.stray_line)
