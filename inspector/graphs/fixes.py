"""Match changed variables to graph edits, both to mend a finding and to see that it has been mended."""

import contextlib
import re
import struct
from typing import Any, cast

from ..errors import OptionError
from ..integrations.scalar_operands import encode
from ..model.findings import Finding
from ..model.nodes import Node
from ..rules import frozen_value, rebound_variable
from ..variables.reads.log import Read
from ..variables.scan import address_of
from .arguments import Editable, editable_arguments
from .graph_record import GraphRecord
from .rebinding import plan_rebinding

_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def without_fixed(record: GraphRecord, changed: dict[Read, Any]) -> dict[Read, Any]:
    """Return the failed guards, except those whose new value an edit has already given to the graph."""
    if not record.edits.captured_nodes:
        return changed
    left = {read: now for read, now in changed.items() if not _is_number_set(record, read, now)}
    for rebinding in record.edits.rebindings:
        for read, indexes in record.dependencies.guarded.inputs.items():
            if rebinding.buffers.keys() >= set(indexes) and read.then == rebinding.old.address:
                left.pop(read, None)
                if rebinding.follows_name and address_of(now := read.now()) != rebinding.new.address:
                    left[read] = now
    return left


def can_fix(record: GraphRecord, finding: Finding) -> bool:
    """Tell whether an edit can mend the finding. The graph's context must be current."""
    with contextlib.suppress(OptionError):
        if finding.rule == rebound_variable.RULE.name and finding.subject:
            return bool(plan_rebinding(record, finding.subject))
        if finding.rule == frozen_value.RULE.name and finding.subject:
            return bool([argument.checked(value) for argument, value in values_to_set(record, finding.subject)])
    return False


def values_to_set(record: GraphRecord, name: str) -> list[tuple[Editable, float]]:
    """Return each argument that holds the changed number `name`, with the value that it should get."""
    for read, now in record.dependencies.guarded.changed().items():
        if read.path.name == name and _are_numbers(record, read, now):
            return [(argument, sign * now) for argument, sign in _arguments_of(record, read)]
    return []


def _are_numbers(record: GraphRecord, read: Read, now: object) -> bool:
    return (
        type(now) in (int, float) and type(read.then) in (int, float) and read not in record.dependencies.guarded.inputs
    )


def _arguments_of(record: GraphRecord, read: Read) -> list[tuple[Editable, int]]:
    if read not in record.checks.arguments_of:
        record.checks.arguments_of[read] = _arguments_holding(record, read)
    return record.checks.arguments_of[read]


def _is_number_set(record: GraphRecord, read: Read, now: Any) -> bool:
    if not _are_numbers(record, read, now):
        return False
    if record.capture_source:
        return _is_set_by_program(record, read.then, now)
    arguments = _arguments_of(record, read)
    return bool(arguments) and all(argument.now(record) == sign * now for argument, sign in arguments)


def _is_set_by_program(record: GraphRecord, then: object, now: float) -> bool:
    for number, captured in record.edits.captured_nodes.items():
        node = record.snapshot.nodes[number]
        pairs = {
            (old.data, new.data) for old, new in zip(captured.get("args") or (), node.get("args") or (), strict=False)
        }
        for code in "fdiq":
            with contextlib.suppress(struct.error, OverflowError):
                if (struct.pack(code, then), struct.pack(code, now)) in pairs:
                    return True
        if any((captured.get(field), node.get(field)) == (then, now) for field in ("value", "nbytes", "width")):
            return True
    return False


def _arguments_holding(record: GraphRecord, read: Read) -> list[tuple[Editable, int]]:
    """Return the arguments that got a user's number unchanged, each with its sign (-1 if it was negated).

    Return none unless the arguments account for every mention of the number, which fails for `lr * 2`. The lines that
    mention it must also launch no number of unknown origin, and no other number of equal value.
    """
    snapshot, word, then = record.snapshot, _last_word(read), read.then
    if not isinstance(then, int | float):
        return []
    places = {place for node in snapshot.nodes for place in node.get("frames", ())}
    for place in filter(None, (read.place, *read.places)):
        if place.quoted.text.strip() != snapshot.source.get(place.line, "").strip():
            places.add(place)
    texts = {(place.file, place.line): place.quoted.text for place in places}
    texts |= {(snapshot.file, line): text for line, text in snapshot.source.items() if not text.startswith("%%")}
    texts = {line: text.partition("#")[0] for line, text in texts.items()}
    mention = re.compile(rf"(?<!\w){word}(?!\w|=[^=])")
    # `under` maps each line that mentions the number to the arguments launched from that line.
    under: dict[object, set[object]] = {line: set() for line, text in texts.items() if mention.search(text)}
    numbers = [other for other in record.dependencies.guarded.guards.reads if type(other.then) in (int, float)]
    equal_names = {_last_word(other) for other in numbers if other.then == then and not other.root.fed_by} - {word}
    known = {cast(float, other.then) for other in numbers}
    found = {}
    for number, node in enumerate(snapshot.nodes):
        lines = {(place.file, place.line) for place in node.get("frames", ())}
        if under.keys().isdisjoint(lines):
            continue
        code = "\n".join(texts[line] for line in lines)
        sign = -1 if re.search(rf"[=(,]\s*-\s*[\w.]*{word}\b", code) else 1
        literals = set(map(float, _NUMBER.findall(code)))
        for argument in editable_arguments(record, number):
            if _is_given(node, argument, sign * then):
                if abs(then) in literals or not equal_names.isdisjoint(re.findall(r"\w+", code)):
                    return []
                found[argument.key] = argument, sign
                for line in under.keys() & lines:
                    under[line].add(argument.key)
            elif _is_given(node, argument, argument.captured) and not any(
                _is_given(node, argument, factor * value) for value in literals | known for factor in (1, -1)
            ):
                # A function that received the number may have computed this argument from it.
                return []
    is_whole = all(len(under[line]) >= len(mention.findall(text)) for line, text in texts.items() if line in under)
    return list(found.values()) if is_whole else []


def _last_word(read: Read) -> str:
    words = re.findall(r"[^\W\d]\w*", read.path.name)
    return words[-1] if words else ""


def _is_given(node: Node, argument: Editable, value: float) -> bool:
    """Tell whether the caller passed `value` as this argument.

    A default operand does not count. Nor does a custom kernel's integer, from which its launch size may be derived.
    """
    is_float = "float" in argument.dtype
    is_operand = argument.position is None and "operands" in node
    counts = argument.name in node["operands"] if is_operand else is_float
    if not counts:
        return False
    if is_float:
        return encode(argument.captured, argument.dtype) == encode(value, argument.dtype)
    return argument.captured == value
