"""The run captured no graph, so nothing was checked.

A gate that passes with nothing behind it hides a job that fell back to the CPU or to eager code. The graphs of
`cgi.capture` do not count, since a watch does not see them.

    cudagraph-inspector run train.py   # torch.cuda.is_available() was false

Instead, add `--emulate` where there is no GPU, or accept such a run with `--ignore nothing-checked`.
"""

from ..model.findings import ERROR, Finding
from .rule import Rule, RuleKind

RULE = Rule("nothing-checked", ERROR, kind=RuleKind.REPORTED)


def finding(lacks_gpu: bool = False, is_explained: bool = False) -> Finding:
    remedy = "Without a GPU, add --emulate." if lacks_gpu else "Check that the program turns its CUDA graphs on."
    remedy = "Mend the other findings first, which may be why." if is_explained else remedy
    message = "No graph was captured, so nothing was checked."
    return RULE.finding_at(None, message, f"{remedy} If that is as it should be, add --ignore {RULE.name}.")
