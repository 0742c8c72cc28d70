"""What every rule is made of."""

import dataclasses
import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..model import wording
from ..model.buffers import Buffer
from ..model.facts import BufferState, Facts
from ..model.findings import Finding
from ..model.mentions import variable_of
from ..model.snapshot import Snapshot

_MOST_ALIKE = 2


class Blocks(enum.IntEnum):
    """What a rule's errors stop."""

    NOTHING = 0
    UNLESS_FORCED = 1
    LAUNCH = 2
    EVERYTHING = 3


@dataclass(frozen=True)
class Rule:
    name: str
    severity: str
    blocks: Blocks = Blocks.NOTHING

    def finding(
        self,
        snapshot: Snapshot,
        message: str,
        help: str,
        nodes: Iterable[int] = (),
        line: int | None = None,
        severity: str | None = None,
    ) -> Finding:
        """The line is the first node's unless one is given."""
        numbers = tuple(nodes)
        line = line or (snapshot.nodes[numbers[0]]["line"] if numbers else None)
        return Finding(self.name, severity or self.severity, wording.capitalized(message), help, numbers, line)


def one_for_each_variable(found: Iterable[tuple[str, Finding]]) -> Iterator[Finding]:
    """From findings with the name that each is about. model.half() is one mistake, not one for each weight."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for name, finding in found:
        groups.setdefault((variable_of(name), finding.severity), []).append(finding)
    for (variable, _), group in groups.items():
        if len(group) <= _MOST_ALIKE:
            yield from group
            continue
        others = f"parts of `{variable}`" if variable.isidentifier() else "like it"
        message = f"{group[0].message} The same goes for {len(group) - 1:,} more {others}."
        nodes = tuple(dict.fromkeys(number for finding in group for number in finding.nodes))
        yield dataclasses.replace(group[0], message=message, nodes=nodes)


def buffer_states(snapshot: Snapshot, facts: Facts) -> Iterator[tuple[int, Buffer, BufferState]]:
    return ((index, snapshot.buffers[index], state) for index, state in facts.buffers.items())
