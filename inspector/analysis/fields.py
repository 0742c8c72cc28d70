"""Lists how two paired nodes differ, field by field and in the user's terms."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..model import arguments, wording
from ..model.buffers import OUTPUT
from ..model.kernel_names import PADDED_KERNELS
from ..model.nodes import Node, argument_title, attribute
from ..model.snapshot import Snapshot

# These are the values of `FieldChange.about`. Only KERNEL and SIZE count as a change of the graph's shape.
KERNEL, SIZE, VALUE, BUFFER, ADDRESS = "kernel", "size", "value", "buffer", "address"
# This text is in the name of every field that is part of a struct argument.
IN_STRUCT = ", byte"
_USUAL_LOWEST_ADDRESS = 1 << 44

_FIELDS = {
    "condition": ("condition", KERNEL),
    "direction": ("direction", KERNEL),
    "grid": ("grid", SIZE),
    "block": ("block", SIZE),
    "shared_bytes": ("shared memory", SIZE),
    "nbytes": ("bytes", SIZE),
    "height": ("rows", SIZE),
    "count": ("operations", SIZE),
    "value": ("value", VALUE),
}
_ATTRIBUTES = {"cluster": ("cluster", SIZE), "cooperative": ("cooperative", KERNEL), "priority": ("priority", VALUE)}
_POINTERS = {"src": "source", "dst": "destination", "address": "address"}


class FieldChange(NamedTuple):
    """A difference between two paired nodes.

    `about` is BUFFER when a variable is involved, and ADDRESS when only an output or unnamed memory has moved.
    """

    field: str
    before: str
    after: str
    about: str

    def __str__(self) -> str:
        return f"{self.field}: {self.before} → {self.after}"


def field_changes(a: Snapshot, old: Node, b: Snapshot, new: Node) -> Iterator[FieldChange]:
    """Yield the differences between two nodes. A field that either side lacks, as in a plain dump, is skipped."""
    same_kernel = old["symbol"] == new["symbol"] or None in (old["symbol"], new["symbol"])
    if not same_kernel:
        names = (node["name"] if old["name"] != new["name"] else node["symbol"] or "" for node in (old, new))
        one, other = (wording.clipped(name, 120) for name in names)
        yield FieldChange("kernel", one, other, KERNEL)
    if old.get("disabled") != new.get("disabled"):
        was_switched, now_switched = ("off", "on") if old.get("disabled") else ("on", "off")
        yield FieldChange("switched", was_switched, now_switched, VALUE)
    for ours, theirs in zip(old.get("collectives", ()), new.get("collectives", ()), strict=False):
        if ours != theirs:
            texts = (str(ours), str(theirs)) if ours.brief == theirs.brief else (ours.brief, theirs.brief)
            yield FieldChange("collective", *texts, SIZE)
    attributes = (old.get("attributes") or {}, new.get("attributes") or {})
    for (before, after), table in (((old, new), _FIELDS), (attributes, _ATTRIBUTES)):
        for key, (field, about) in table.items():
            if before.get(key) != after.get(key) and None not in (before.get(key), after.get(key)):
                yield FieldChange(field, _shown(before.get(key)), _shown(after.get(key)), about)
    for key, field in _POINTERS.items():
        was, now = attribute(old, key), attribute(new, key)
        if was != now and was and now:
            yield _moved(field, _target(a, old, was), _target(b, new, now))
    for ours_copy, theirs_copy in zip(old.get("copies", ()), new.get("copies", ()), strict=False):
        for field, was, now in zip(("source", "destination"), ours_copy[1:3], theirs_copy[1:3], strict=True):
            if was != now:
                yield _moved(field, _target(a, old, was), _target(b, new, now))
    has_operands = None not in (old.get("operands"), new.get("operands")) and old.get("operator") == new.get("operator")
    if has_operands:
        yield from _operand_changes(old["operands"], new["operands"])
    if same_kernel and old.get("args") != new.get("args"):
        yield from _argument_changes(a, old, b, new, has_operands)


def _operand_changes(old: dict[str, str], new: dict[str, str]) -> Iterator[FieldChange]:
    for key in old | new:
        if old.get(key) != new.get(key):
            yield FieldChange(f"operand `{key}`", old.get(key, "default"), new.get(key, "default"), VALUE)


def _argument_changes(a: Snapshot, old: Node, b: Snapshot, new: Node, has_operands: bool) -> Iterator[FieldChange]:
    """Yield the changed kernel arguments.

    torch leaves much of its structs uninitialized. If the operator's operands are known, other differences inside a
    struct are taken for padding.
    """
    words = list(_differing_words(old, new))
    in_both = _buffer_names(a, old) & _buffer_names(b, new) if has_operands else set()
    unmoved = _unmoved_buffers(a, old, [word for _, word, _ in words]) & in_both
    for field, one, other in words:
        may_be_padding = has_operands and IN_STRUCT in field
        if arguments.may_be_address(one) or arguments.may_be_address(other):
            ends = _target(a, old, int.from_bytes(one, "little")), _target(b, new, int.from_bytes(other, "little"))
            change = _moved(field, *ends)
            named = [end.name for end in ends if end.name]
            # Padding may hold stale pointers to operands. Operands that were swapped would have left their own words.
            is_stray = may_be_padding and set(named) <= (in_both if len(named) == 1 else unmoved)
            yield change._replace(about=ADDRESS) if is_stray else change
        elif not (may_be_padding or (has_operands and new.get("library") in PADDED_KERNELS)):
            yield FieldChange(field, arguments.as_text(one), arguments.as_text(other), VALUE)


def _unmoved_buffers(snapshot: Snapshot, node: Node, changed_words: list[bytes]) -> set[str]:
    """Return the names of the buffers that the node also points to from a word that did not change."""
    pointers = collections.Counter(use.address for use in node["uses"])
    pointers.subtract(int.from_bytes(word, "little") for word in changed_words)
    return {snapshot.buffers[use.buffer].name for use in node["uses"] if pointers[use.address] > 0}


def _buffer_names(snapshot: Snapshot, node: Node) -> set[str]:
    return {snapshot.buffers[use.buffer].name for use in node["uses"]}


def _shown(value: Any) -> str:
    return wording.dimensions(value) if isinstance(value, tuple) else str(value)


def _differing_words(old: Node, new: Node) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield the name, old bytes and new bytes of each changed argument, or of each changed word of a struct."""
    for index, ((_, one), (_, other)) in enumerate(zip(old.get("args") or (), new.get("args") or (), strict=False)):
        name = argument_title(index, new, old)
        if one == other:
            continue
        if len(one) <= 8:
            yield name, one, other
            continue
        for start in range(0, len(one), 8):
            words = one[start : start + 8], other[start : start + 8]
            halves = [at for at in (0, 4) if words[0][at : at + 4] != words[1][at : at + 4]]
            if len(halves) == 2 or (halves and _is_pointer(old, words[0]) and _is_pointer(new, words[1])):
                yield f"{name}{IN_STRUCT} {start}", *words
            elif halves:
                at = halves[0]
                yield f"{name}{IN_STRUCT} {start + at}", words[0][at : at + 4], words[1][at : at + 4]


def _is_pointer(node: Node, word: bytes) -> bool:
    """Tell whether a word is a pointer. Two small integers look like a low address, which counts only if it is used."""
    address = int.from_bytes(word, "little")
    is_used = any(use.address == address for use in node["uses"])
    return is_used or (arguments.may_be_address(word) and address >= _USUAL_LOWEST_ADDRESS)


class _Target(NamedTuple):
    """What an address points to: its text for messages, and the role and name of a named buffer."""

    text: str
    role: str | None = None
    name: str | None = None


def _target(snapshot: Snapshot, node: Node, address: int) -> _Target:
    buffer = next((snapshot.buffers[use.buffer] for use in node["uses"] if use.address == address), None)
    if buffer is None or not buffer.is_named:
        return _Target(f"{address:#x}")
    offset = address - buffer.address
    return _Target(f"{buffer.mention} + {offset:,} bytes" if offset else buffer.mention, buffer.role, buffer.name)


def _moved(field: str, before: _Target, after: _Target) -> FieldChange:
    # Every capture allocates new outputs, so an output that moved is only a change of address.
    is_same_output = before == after and before.role == OUTPUT
    about = BUFFER if (before.role or after.role) and not is_same_output else ADDRESS
    return FieldChange(field, before.text, f"a new {after.text}" if before == after else after.text, about)
