"""A compiled function asked for CUDA graphs, and all or a part of it runs without.

torch.compile leaves out a function that writes into an ordinary input, and splits one around work on the CPU, copies
between devices and operators that read a value from the GPU. Mostly it says nothing. The finding gives the reason, its
line, and how many kernels are left out. The [manual](compile.md#why-a-function-runs-without-a-graph) lists them all.

What you chose to leave out, as with `cudagraph_capture_sizes` or an operator tagged `cudagraph_unsafe`, is only noted
in the summary. So are copies and work on the CPU that come before or after all the work on the GPU.

    @torch.compile(mode="reduce-overhead")
    def decode(token, history, slot):
        history.index_copy_(0, slot, token)

Instead, tell torch that this input stays where it is:

    torch._dynamo.mark_static_address(history)
"""

from collections.abc import Iterator

from ..model import wording
from ..model.compiled import FunctionStats, ReasonTally
from ..model.findings import WARNING, Finding
from .compiled import finding_about
from .rule import Rule, RuleKind

RULE = Rule("graph-skipped", WARNING, kind=RuleKind.COMPILED)


def judge(account: FunctionStats) -> Iterator[Finding]:
    for skip in account.skips:
        if not skip.reason.is_harmless:
            yield finding_about(RULE, account, skip, _what_happened(account, skip))


def _what_happened(account: FunctionStats, skip: ReasonTally) -> str:
    graphs = sum(not piece.reasons for piece in account.pieces)
    kernels = wording.count(skip.launches, "kernel")
    if graphs and any(skip.reason in piece.reasons for piece in account.pieces):
        left_out = f"{kernels} outside" if skip.launches else "eager code between"
        return f"is split into {wording.count(graphs, 'graph')} with {left_out}"
    launches = skip.launches or sum(piece.launches for piece in account.pieces)
    work = f"ran its {wording.count(launches, 'kernel')}" if launches else "ran"
    return f"{work} with no graph in {skip.calls:,} of {wording.count(account.calls, 'call')}"
