"""The module or plan that owned a kernel has been unloaded.

A kernel compiled at run time lives only as long as its owner, and launching or instantiating it afterwards can crash
the process. The inspector holds the owners that it can find. Replay refuses, even with `force=True`.

    cuModuleUnload(module)
    step.replay()

Instead, keep the module or plan for as long as the graph.
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Blocks, Rule

RULE = Rule("code-unloaded", ERROR, Blocks.LAUNCH)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    if not facts.unloaded_functions:
        return
    nodes = [
        number
        for number, node in enumerate(snapshot.nodes)
        if node["kind"] == "kernel" and node.get("function") in facts.unloaded_functions
    ]
    if nodes:
        yield RULE.finding(
            snapshot,
            f"The code of {describe_nodes(snapshot, nodes)} was unloaded with the module or plan that owned it.",
            "Load it again, keep its owner for as long as the graph, and capture again.",
            nodes,
        )
