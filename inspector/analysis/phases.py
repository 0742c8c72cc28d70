"""Guesses the phases of a training step from kernel names, for a graph with no operators, such as a dump."""

import re

from ..model.nodes import BACKWARD, FORWARD, OPTIMIZER, Node

_BACKWARD = re.compile(r"backward|bwd|bprop|weight grad", re.IGNORECASE)
_OPTIMIZER = re.compile(r"^foreach |multi_tensor_apply|adam|sgd", re.IGNORECASE)
# One of these kernels among the backward kernels means that the graph has several steps.
_OTHER_STEP = re.compile(r"loss\w*forward|adam|sgd|foreach lerp", re.IGNORECASE)


def inferred_phases(nodes: list[Node]) -> list[str]:
    """Return each node's phase, or an empty list if any phase is known or the graph does not look like one step."""
    backward = {name for name in {node["name"] for node in nodes} if _BACKWARD.search(name)}
    if not backward or any(node.get("phase") or node.get("operator") or node["parent"] is not None for node in nodes):
        return []
    names = [node["name"] for node in nodes]
    marked = [number for number, name in enumerate(names) if name in backward]
    start, last = marked[0], marked[-1]
    if any(map(_OTHER_STEP.search, set(names[start:last]) - backward)):
        return []
    # backward() begins by filling the loss's gradient.
    while start and names[start - 1] == "fill":
        start -= 1
    stop = next((number for number in range(last + 1, len(names)) if _OPTIMIZER.search(names[number])), len(names))
    return [FORWARD] * start + [BACKWARD] * (stop - start) + [OPTIMIZER] * (len(names) - stop)
