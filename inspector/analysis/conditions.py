"""Finds the kernel that sets each conditional node's condition, and the flag that it reads.

CUDA reports neither a node's condition handle nor its value, and a kernel can set one only inside a launch of the whole
graph. But torch and Warp set theirs with small known kernels, which copy a flag from memory just before the node.
"""

import re
from typing import NamedTuple

from ..model.kernel_names import demangle
from ..model.nodes import Node
from ..model.snapshot import Snapshot

# These kernels take their condition handles and then the flag's address. Each value gives the flag's size in bytes, and
# which of the conditions are negated.
_SETTERS = {
    r"at::cuda::.*set_conditional_handle_kernel\(unsigned long long, bool const\*\)": (1, (False,)),
    "set_conditional_if_handle_kernel": (4, (False,)),
    "set_conditional_else_handle_kernel": (4, (True,)),
    "set_conditional_if_else_handles_kernel": (4, (False, True)),
}


class Setter(NamedTuple):
    """A kernel that sets conditions from the flag at `address`. `conditions` maps each handle to True if negated."""

    address: int
    nbytes: int
    conditions: dict[int, bool]


def _setter(node: Node) -> Setter | None:
    symbol, arguments = node["symbol"] or "", node.get("args")
    if "set_conditional" not in symbol or not arguments:
        return None
    *handles, address = (int.from_bytes(argument.data, "little") for argument in arguments)
    for pattern, (nbytes, negated) in _SETTERS.items():
        if re.fullmatch(pattern, demangle(symbol)) and len(handles) == len(negated):
            return Setter(address, nbytes, dict(zip(handles, negated, strict=True)))
    return None


class Conditions:
    """The conditions of a graph's conditional nodes.

    `setters` maps a kernel node to its Setter. `of` maps a conditional node to its condition handle, if every kernel
    that sets the condition is known.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        nodes, graph = snapshot.nodes, snapshot.graph
        self.setters = {number: setter for number, node in enumerate(nodes) if (setter := _setter(node))}
        in_bodies = {
            (nodes[node_number]["parent"], handle)
            for node_number, setter in self.setters.items()
            for handle in setter.conditions
        }
        self.of: dict[int, int] = {}
        for number, setter in self.setters.items():
            # A setter's conditional nodes follow it in a chain. The setter at the end of a loop body has none.
            for condition in setter.conditions:
                successors = list(graph.successors(number))
                if len(successors) != 1 or (form := nodes[successors[0]].get("condition")) not in ("if", "while"):
                    break
                number = successors[0]
                if form == "if" or (number, condition) in in_bodies:
                    self.of[number] = condition
