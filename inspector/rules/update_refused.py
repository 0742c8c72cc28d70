"""The driver refused the program's own update of an executable graph.

The bindings return only the code 910, so the finding adds the driver's reason, the node that it blames, and what
changed. The watch also keeps the diff of the two graphs. Trying an update and instantiating afresh if it fails is a
sound plan, so the finding is info. It becomes a warning if the program goes on to launch the executable, which still
does the old graph's work.

    cuGraphExecUpdate(executable, longer_graph)
    cuGraphLaunch(executable, stream)

Instead, check the result, and instantiate the new graph when the update is refused.
"""

import dataclasses

from ..analysis.diff import Diff
from ..model.findings import INFO, WARNING, Finding
from ..model.location import Location
from ..model.mentions import describe_nodes
from .rule import Rule, RuleKind

RULE = Rule("update-refused", WARNING, kind=RuleKind.REPORTED)

_REASONS = {
    "TOPOLOGY_CHANGED": "the nodes or the edges between them changed",
    "NODE_TYPE_CHANGED": "a node changed its kind",
    "FUNCTION_CHANGED": "a kernel changed its function",
    "UNSUPPORTED_FUNCTION_CHANGE": "a kernel changed to a function that cannot take its place",
    "PARAMETERS_CHANGED": "a parameter changed that is fixed at instantiation, such as the size of a 2-D memset",
    "ATTRIBUTES_CHANGED": "a launch attribute changed that is fixed at instantiation, such as `cooperative`",
    "NOT_SUPPORTED": "a node is of a kind that cannot be updated",
}
_CHANGES_SHOWN = 3


def describe_changes(diff: Diff) -> str:
    lines = diff.lines()
    shown = "; ".join(lines[:_CHANGES_SHOWN]) + ("; …" if lines[_CHANGES_SHOWN:] else "")
    return f"{diff.summary()}{f' ({shown})' if lines else ''}."


def describe_refusal(result: str, node: int | None, diff: Diff) -> str:
    """Explain why the driver refused an update. `node` is the node of the new graph that the driver blames."""
    where = "" if node is None else f" It blames {describe_nodes(diff.after, [node])} of the new graph."
    reason = _REASONS.get(result, "it gave no reason")
    reordered = result == "TOPOLOGY_CHANGED" and not diff.shape_changed
    changes = "only the order of its branches." if reordered else describe_changes(diff)
    return f"The driver refused the update: {reason} ({result}).{where} What changed: {changes}"


def finding(result: str, node: int | None, diff: Diff, place: Location | None) -> Finding:
    remedy = "Instantiate the new graph in its place, or keep the same nodes and edges in each graph."
    found = RULE.finding_at(place, describe_refusal(result, node, diff), remedy, graph=diff.before.name)
    return dataclasses.replace(found, severity=INFO)


def launched_anyway(refusal: Finding) -> Finding:
    message = f"{refusal.message} The executable was launched all the same, and does the old graph's work."
    return dataclasses.replace(refusal, severity=WARNING, message=message)
