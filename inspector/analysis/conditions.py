"""Which kernel sets the condition of each conditional node, and from what.

CUDA tells neither a node's condition nor its value, and a kernel can set one only inside a launch of the whole graph.
But torch and Warp set theirs with small kernels of their own, which copy a flag from memory just before the node.
"""

import re
from typing import NamedTuple

from ..model.kernel_names import demangle
from ..model.nodes import Node
from ..model.snapshot import Snapshot

# Each takes its conditions, and then the address of the flag. With that flag's size, and which conditions are negated.
_SETTERS = {
    r"at::cuda::.*set_conditional_handle_kernel\(unsigned long long, bool const\*\)": (1, (False,)),
    "set_conditional_if_handle_kernel": (4, (False,)),
    "set_conditional_else_handle_kernel": (4, (True,)),
    "set_conditional_if_else_handles_kernel": (4, (False, True)),
}


class Setter(NamedTuple):
    """It sets each of its `conditions` to whether the flag is nonzero, or to the opposite where that says True."""

    address: int
    nbytes: int
    conditions: dict[int, bool]


def _setter(node: Node) -> Setter | None:
    symbol, arguments = node["symbol"] or "", node.get("args")
    if "set_conditional" not in symbol or not arguments:
        return None
    *handles, address = (int.from_bytes(each.data, "little") for each in arguments)
    for pattern, (nbytes, negated) in _SETTERS.items():
        if re.fullmatch(pattern, demangle(symbol)) and len(handles) == len(negated):
            return Setter(address, nbytes, dict(zip(handles, negated, strict=True)))
    return None


class Conditions:
    """`setters` are by node. `of` has the condition of each conditional node for which all that sets it is known."""

    def __init__(self, snapshot: Snapshot) -> None:
        nodes, graph = snapshot.nodes, snapshot.graph
        self.setters = {number: setter for number, node in enumerate(nodes) if (setter := _setter(node))}
        in_bodies = {(nodes[at]["parent"], each) for at, setter in self.setters.items() for each in setter.conditions}
        self.of: dict[int, int] = {}
        for number, setter in self.setters.items():
            # Its nodes follow it one after the other. The setter at the end of a loop's body has none.
            for condition in setter.conditions:
                later = list(graph.successors(number))
                if len(later) != 1 or (form := nodes[later[0]].get("condition")) not in ("if", "while"):
                    break
                number = later[0]
                if form == "if" or (number, condition) in in_bodies:
                    self.of[number] = condition
