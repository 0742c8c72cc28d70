"""Computes how much of a graph's own memory is live at each node."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import OptionError
from ..model import wording
from ..model.buffers import BLAS_WORKSPACE, INPUT, OUTPUT, TEMPORARY, Block, Buffer
from ..model.nodes import attribute
from ..model.snapshot import Snapshot

_KEYS = ("variable", "module", "phase", "line")
WORKSPACES = "workspaces"


class LiveBlock(NamedTuple):
    """A live block of memory, with its name and the node that it was allocated for."""

    name: str
    nbytes: int
    made_by: int


class MemoryUse:
    """The memory that a graph allocates for itself, in the order in which its nodes were captured.

    Memory that existed before the capture, such as weights, is counted separately in `input_bytes`. An operator's
    scratch blocks count as live all at once, so an operator that allocates in a loop can make the peak too high.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.pool_bytes = snapshot.pool_bytes
        self.input_bytes = _covered_bytes(
            [buffer for buffer in snapshot.buffers if (buffer.role, buffer.space) == (INPUT, "device")]
        )
        self._blocks = [*snapshot.blocks, *_of_allocation_nodes(snapshot)]
        self.notes: list[str] = []
        self._add_unseen()
        changes = [0] * (len(snapshot.nodes) + 1)
        for block in self._blocks:
            changes[block.first] += block.nbytes
            changes[block.last + 1] -= block.nbytes
        self.live_bytes = list(itertools.accumulate(changes[:-1]))
        self.peak_bytes = max(self.live_bytes, default=0)
        self.peak_node = self.live_bytes.index(self.peak_bytes) if self.peak_bytes else None

    def _add_unseen(self) -> None:
        """Add the buffers whose allocation was not observed, as in compiled code, an adopted graph or with --no-ops."""
        snapshot = self._snapshot
        seen = {block.buffer for block in self._blocks}
        end = len(snapshot.nodes) - 1
        seen_at = {snapshot.buffers[index].address for index in seen if index is not None}
        sizeless = 0
        count = len(self._blocks)
        for index, users in snapshot.users.items():
            buffer = snapshot.buffers[index]
            if buffer.role not in (TEMPORARY, OUTPUT) or buffer.space != "device" or index in seen:
                continue
            if not buffer.nbytes:
                # An operator's scratch memory is already among the blocks.
                is_scratch = snapshot.blocks and "operator" in snapshot.nodes[users[0]]
                if not is_scratch and buffer.address not in seen_at:
                    sizeless += 1
            elif buffer.address not in seen_at and not snapshot.blocks:
                self._blocks.append(Block(buffer.nbytes, users[0], end if buffer.role == OUTPUT else users[-1], index))
        if len(self._blocks) > count:
            self.notes.append("No free was seen, so each buffer counts from its first use to its last.")
        if sizeless:
            self.notes.append(f"This leaves out {wording.count(sizeless, 'buffer')} of unknown size.")

    def live_at(self, node: int) -> list[LiveBlock]:
        """Return the blocks that are live while the node runs, largest first."""
        if node not in self._snapshot.graph:
            raise OptionError(
                f"There is no node {node!r}: this graph has {wording.count(len(self.live_bytes), 'node')}."
            )
        return [LiveBlock(self._name(block), block.nbytes, block.first) for block in self._blocks_at(node)]

    def _blocks_at(self, node: int) -> list[Block]:
        live = [block for block in self._blocks if block.first <= node <= block.last]
        return sorted(live, key=lambda block: -block.nbytes)

    def _is_workspace(self, block: Block) -> bool:
        if block.buffer is None:
            return "operator" in self._snapshot.nodes[block.first]
        buffer = self._snapshot.buffers[block.buffer]
        return not buffer.is_named and buffer.name.startswith(("workspace", BLAS_WORKSPACE))

    def _name(self, block: Block) -> str:
        """Return the block's name. A temporary has no variable, so it is named by its operator and shape."""
        producer = self._snapshot.nodes[block.first]
        operator = (producer.get("operator") or producer["name"]).removeprefix("aten.")
        if self._is_workspace(block):
            # A library keeps such a workspace for all later calls, so the first call does not own it.
            is_kept = block.last == len(self._snapshot.nodes) - 1 > block.first
            return (
                f"workspace that {producer.get('library') or operator} keeps" if is_kept else f"workspace of {operator}"
            )
        buffer = None if block.buffer is None else self._snapshot.buffers[block.buffer]
        if buffer and not (buffer.role == TEMPORARY and buffer.name.startswith(TEMPORARY)):
            return buffer.name
        return f"temporary of {operator} {buffer.layout if buffer else ''}".strip()

    def by(self, key: str) -> dict[object, int]:
        """Return the live bytes at the peak by `variable`, or by the `module`, `phase` or `line` that allocated them.

        Workspaces serve many modules and lines, so they are listed separately under `workspaces`.
        """
        totals: Counter[object] = Counter()
        for value, nbytes, _ in self.shares(key):
            totals[value] += nbytes
        return dict(totals.most_common())

    def shares(self, key: str) -> list[tuple[object, int, list[int]]]:
        """Return, for each block at the peak, its key in `by`, its size, and the nodes that allocate or use it."""
        if key not in _KEYS:
            raise OptionError(f"Memory adds up by {', '.join(map(repr, _KEYS))}, not by {key!r}.")
        if self.peak_node is None:
            return []
        found = []
        for block in self._blocks_at(self.peak_node):
            owner = WORKSPACES if self._is_workspace(block) else attribute(self._snapshot.nodes[block.first], key)
            users = self._snapshot.users.get(block.buffer, []) if block.buffer is not None else []
            nodes = users if key == "variable" else users[:1]
            found.append((self._name(block) if key == "variable" else owner, block.nbytes, nodes or [block.first]))
        return found

    def __repr__(self) -> str:
        if self.peak_node is None:
            return " ".join(["The graph is not known to allocate any memory.", *self.notes])
        name = self._snapshot.nodes[self.peak_node]["name"]
        parts = [f"The peak is {wording.size(self.peak_bytes)}, at node {self.peak_node} ({name})."]
        if self.pool_bytes:
            parts.append(f"The pool reserves {wording.size(self.pool_bytes)}.")
        if self.input_bytes:
            parts.append(f"Inputs take {wording.size(self.input_bytes)} more.")
        return wording.printable(" ".join(parts + self.notes))


def _of_allocation_nodes(snapshot: Snapshot) -> Iterator[Block]:
    """Yield a block for each mem_alloc node. The block lives until its mem_free node, or to the end of the graph."""
    alive: dict[object, Block] = {}
    for number, node in enumerate(snapshot.nodes):
        address, nbytes = node.get("address"), node.get("nbytes")
        if node["kind"] == "mem_alloc" and nbytes:
            buffer = node["uses"][0].buffer if node["uses"] else None
            alive[address or -number] = Block(nbytes, number, len(snapshot.nodes) - 1, buffer)
        elif node["kind"] == "mem_free" and address in alive:
            yield alive.pop(address)._replace(last=number)
    yield from alive.values()


def _covered_bytes(buffers: list[Buffer]) -> int:
    """Return the bytes that the buffers cover, counting overlapping views once."""
    total = reached = 0
    for start, nbytes in sorted((buffer.address, buffer.nbytes or 0) for buffer in buffers):
        total += max(start + nbytes - max(start, reached), 0)
        reached = max(reached, start + nbytes)
    return total
