"""The driver will not make an executable of the graph.

The driver accepts some graphs while they are built and refuses them only now: one with a cycle, a conditional handle
that no node uses, or one too large for the memory that is left.

    cuGraphAddDependencies(graph, [last], [first], None, 1)

Instead, remove what the finding names, and capture again.
"""

from collections.abc import Iterator

import networkx as nx

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Blocks, Rule

RULE = Rule("cannot-instantiate", ERROR, Blocks.LAUNCH)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    graph, error = snapshot.graph, facts.instantiation_error
    may_have_cycle = error if facts.is_live else any(source >= target for source, target in graph.edges)
    if may_have_cycle and not nx.is_directed_acyclic_graph(graph):
        loops = (sorted(component) for component in nx.strongly_connected_components(graph))
        nodes = next(loop for loop in loops if len(loop) > 1 or graph.has_edge(loop[0], loop[0]))
        message = f"The graph cannot be instantiated: it has a cycle through {describe_nodes(snapshot, nodes)}."
        yield RULE.finding(snapshot, message, "Remove the dependency that points backwards.", nodes)
    elif error and not facts.unloaded_functions:
        remedy = "If memory ran out, close other graphs. Otherwise check the nodes that were added by hand."
        yield RULE.finding(snapshot, f"The driver refused to instantiate the graph ({error}).", remedy)
