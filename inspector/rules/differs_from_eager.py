"""A replay's values are not those of the captured code, run eagerly from the same state.

Only a watch that verifies reports this. It needs no guess about names, so it also finds what no variable shows, such
as a value from the environment, a file or an extension module.

    with torch.cuda.graph(graph):
        y = x * float(os.environ["GAIN"])

Instead, keep what varies in a GPU array and change that in place, or capture again.
"""

from ..model.findings import ERROR, Finding
from ..model.location import Location
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Rule, RuleKind

RULE = Rule("differs-from-eager", ERROR, kind=RuleKind.REPORTED)
_REMEDY = "Look for a value or a branch that has changed since the capture. Keep it on the GPU, or capture again."


def finding(
    snapshot: Snapshot, replay: int, name: str, how: str, first: tuple[str, int] | None, cause: Finding | None
) -> Finding:
    """Return the finding for an output that differs. `first` is the first differing operator and its last node."""
    message = f"In replay {replay:,} of `{snapshot.name}`, `{name}` differs from eager: {how}."
    stack: tuple[Location, ...] = ()
    if first:
        operator, node = first
        where = describe_nodes(snapshot, [node])
        message += f" The first operator that differs is `{operator.removeprefix('aten.')}`, in {where}"
        message += f", in `{module}`." if (module := snapshot.nodes[node].get("module")) else "."
        stack = snapshot.nodes[node].get("frames", ())
    remedy = f"The likely cause is {cause.rule}: {cause.message}" if cause else _REMEDY
    line = None if first else min(snapshot.source, default=None)
    return RULE.finding(snapshot, message, remedy, first[1:] if first else (), line, stack=stack, subject=name)
