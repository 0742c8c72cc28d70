"""A Python value that the cell read has changed since the capture.

Numbers, strings and flags are baked into the graph: as kernel arguments, as sizes, or as the branch that was taken. So
are enums, functions, methods, a list of layers, a key that was absent, the environment and context variables. This
includes an optimiser's learning rate and parameter groups, a module's class, settings and hooks, `requires_grad`, and a
host array of up to 256 bytes. Where a node's operands or bytes show the old value, the finding names that node.

A value counts only if it can reach the GPU. One that the code only prints, logs, asserts on or counts with does not. A
number that the code only compares with literals, as in `offset > 0`, counts only if an outcome has changed.
What a string holds is never shown, unless it was an operand of one of torch's own operators. Of a host array, only the
index of the first changed element is shown.

    lr = 0.01
    step.replay()   # still uses 0.1

Instead, press Exec update, or keep the value in a GPU array and change it in place.
"""

import contextlib
import itertools
import re
import struct
from collections.abc import Iterator
from dataclasses import replace

from ..model import wording
from ..model.facts import Facts, FrozenValue, HostContents
from ..model.findings import WARNING, Finding
from ..model.location import Location
from ..model.mentions import describe_nodes, variable_of
from ..model.nodes import Node
from ..model.roles import Role
from ..model.snapshot import Snapshot
from .rule import Rule
from .words import TENSOR_LEARNING_RATE, words_for

RULE = Rule("frozen-value", WARNING)

_TENSOR = re.compile(r"\w+\[")
_REMEDY = "To change it between replays, keep it in a GPU array and update that in place."
_LEARNING_RATE = (
    f"Give the optimiser {TENSOR_LEARNING_RATE}, and capture again. A scheduler then changes the rate in place, "
    "if it is stepped outside the graph."
)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    # Equal changes share one finding, because model.eval() changes the same flag in every module.
    alike: dict[tuple[str, object, object], list[FrozenValue]] = {}
    replaced = tuple(value.name.removesuffix("__class__") for value in facts.frozen if value.role is Role.CLASS)
    for value in facts.frozen:
        # A replaced module explains every other difference inside it.
        if value.role is Role.CLASS or not value.name.startswith(replaced):
            alike.setdefault((re.split(r"[.\[]", value.name)[-1], value.captured, value.now), []).append(value)
    for value, *others in alike.values():
        if value.role is Role.HOOK_COUNT:
            yield _hook_finding(snapshot, value, len(others))
            continue
        if value.role is Role.CLASS:
            yield _replacement_finding(snapshot, value, len(others))
            continue
        if value.role is Role.GROUP_COUNT:
            yield _groups_finding(snapshot, value)
            continue
        also = f" (as with {len(others):,} more)" if others else ""
        nodes = _nodes_given(snapshot, value) or _nodes_holding(snapshot, value.captured, value.read_at)
        # A length decides which nodes exist, and is not an argument of any node.
        nodes = [] if value.role is Role.LENGTH else nodes
        lines = snapshot.lines_mentioning(variable_of(value.name))
        # The same number on a line that does not mention the variable is probably a different value.
        nodes = [number for number in nodes if snapshot.nodes[number]["line"] in lines] or nodes
        seen = f" The old value is in {describe_nodes(snapshot, nodes)}." if nodes else " Replays use the old value."
        message = f"`{value.name}` {_change(snapshot, value)}{also}.{seen}"
        is_rate = value.role is Role.OPTIMIZER_SETTING and value.name.endswith('["lr"]')
        remedy = _LEARNING_RATE if is_rate else f"{words_for(snapshot).update}. {_REMEDY}"
        if type(value.captured) not in (int, float, complex, HostContents) or value.role is Role.LENGTH:
            remedy = f"{words_for(snapshot).update}, or keep a graph for each setting."
        found = RULE.finding(snapshot, message, remedy, nodes, None if nodes else value.line, subject=value.name)
        yield replace(found, places=replace(found.places, read=value.read_at))


def _change(snapshot: Snapshot, value: FrozenValue) -> str:
    """Describe how a value changed.

    A string may be a secret, so it is shown only if recorded operands already show it.
    """
    if isinstance(value.captured, HostContents) and isinstance(value.now, HostContents):
        index = value.captured.first_changed_element(value.now)
        return "has changed since the capture" + (f", first in element {list(index)}" if index else "")
    if value.role is Role.LENGTH:
        return f"had {wording.count(int(str(value.captured)), 'item')} at capture and has {value.now} now"
    operands = {text for node in snapshot.nodes for text in (node.get("operands") or {}).values()}
    then, now = (
        "a string" if type(shown) is str and repr(shown) not in operands else wording.clipped(repr(shown), 40)
        for shown in (value.captured, value.now)
    )
    if now == "a string" and type(value.captured) is str:
        now = "another string"
    elif now == then:
        now = f"another {now}"
    return f"was {then} at capture and is {now} now"


def _module_of(snapshot: Snapshot, value: FrozenValue) -> tuple[str, list[int]]:
    """Return the name of the module that holds the value, and that module's nodes."""
    module = value.name.rpartition(".")[0]
    return module, [number for number, node in enumerate(snapshot.nodes) if node.get("module") == module]


def _hook_finding(snapshot: Snapshot, value: FrozenValue, others: int) -> Finding:
    module, nodes = _module_of(snapshot, value)
    also = f" and {wording.count(others, 'other module')}" if others else ""
    message = f"The hooks of `{module}`{also} have changed since the capture, and a replay calls no hook."
    return RULE.finding(
        snapshot,
        message,
        "Register hooks before the capture, or work outside the graph.",
        nodes,
        value.line,
        subject=module,
    )


def _replacement_finding(snapshot: Snapshot, value: FrozenValue, others: int) -> Finding:
    module, nodes = _module_of(snapshot, value)
    also = f" (as with {others:,} more)" if others else ""
    message = f"`{module}` was {value.captured} at capture and is {value.now} now{also}. Replays run the old module."
    remedy = f"{words_for(snapshot).update}, or keep a graph for each setting."
    return RULE.finding(snapshot, message, remedy, nodes, None if nodes else value.line, subject=module)


def _groups_finding(snapshot: Snapshot, value: FrozenValue) -> Finding:
    message = (
        f"`{value.name.rpartition('.')[0]}` has {value.now} parameter groups now, and a replay steps only what it "
        f"had at capture, which was {value.captured}."
    )
    remedy = f"{words_for(snapshot).warm_up}, and capture again."
    return RULE.finding(snapshot, message, remedy, (), value.line, subject=value.name)


def _nodes_given(snapshot: Snapshot, value: FrozenValue) -> list[int]:
    """Return the nodes whose operator received the value as an operand of the same name."""
    word, text = re.findall(r"\w+", value.name)[-1], repr(value.captured)
    return [number for number, node in enumerate(snapshot.nodes) if (node.get("operands") or {}).get(word) == text]


def _nodes_holding(snapshot: Snapshot, value: object, read_at: Location | None) -> list[int]:
    """Return the nodes whose argument bytes or memset value contain the number."""
    if type(value) not in (int, float) or not value:
        return []
    patterns = set()
    # Small integers occur all over argument structs, so they count only when they are a whole argument.
    is_rare = isinstance(value, float) and not value.is_integer()
    # An optimiser passes its learning rate negated, so both signs are searched for.
    for code, signed in itertools.product("fdiq", (value, -value) if isinstance(value, float) and is_rare else [value]):
        with contextlib.suppress(struct.error, OverflowError):
            patterns.add(struct.pack(f"<{code}", signed))

    def holds(data: bytes) -> bool:
        if data in patterns:
            return True
        offsets = (data.find(pattern) for pattern in patterns)
        return is_rare and any(offset >= 0 and offset % 4 == 0 for offset in offsets)

    return [
        number
        for number, node in enumerate(snapshot.nodes)
        # The operands, where known, tell a real value from padding in a struct.
        if (any(holds(data) for _, data in node.get("args") or ()) and _may_be_operand(node, value, read_at))
        or (node["kind"], node.get("value")) == ("memset", value)
    ]


def _may_be_operand(node: Node, value: object, read_at: Location | None) -> bool:
    texts = list((node.get("operands") or {}).values())
    # On another line than the one that read the number, a tensor's shape may contain it by chance.
    if read_at and read_at.line not in (node["line"], *(frame.line for frame in node.get("frames", ()))):
        return not texts or any(repr(value) in text for text in texts if not _TENSOR.match(text))
    return not texts or any(repr(value) in text for text in texts)
