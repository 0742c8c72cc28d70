"""A variable made after the capture was given memory that the graph uses as scratch.

A caching allocator does not know that a graph still uses a temporary that the cell dropped, and hands that memory out
again. torch has a private pool for each graph, and a cell gives CuPy one. This concerns other allocators, and a
program's own CuPy capture. Replay refuses.

    backup = pool.empty(n)   # gets the cell's old temporary
    step.replay()

Instead, allocate the cell's temporaries beforehand and keep them, or give the capture a pool of its own.
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.mentions import describe_nodes
from ..model.nodes import READ
from ..model.snapshot import Snapshot
from .rule import Blocks, Rule, buffer_states

RULE = Rule("overwrites-variable", ERROR, Blocks.UNLESS_FORCED)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for index, buffer, state in buffer_states(snapshot, facts):
        # If a named buffer was freed, freed-buffer already says which variable has its memory now.
        if state.freed and buffer.is_named:
            continue
        for name, taken in state.taken_by.items():
            nodes = [
                number
                for number in snapshot.users[index]
                for use in snapshot.nodes[number]["uses"]
                if use.certain and use.access != READ and taken.holds(use.address)
            ]
            if nodes := list(dict.fromkeys(nodes)):
                yield RULE.finding(
                    snapshot,
                    f"A replay would overwrite `{name}`: it was given memory that is scratch for "
                    f"{describe_nodes(snapshot, nodes)}.",
                    "Keep the capture's temporaries in variables, or give it a pool of its own; then capture again.",
                    nodes,
                    subject=name,
                )
