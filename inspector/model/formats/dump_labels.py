"""Parses one node's label in a plain or verbose driver DOT dump. A value that the label lacks is None."""

import functools
import re
from typing import Any

from ..kernel_names import kernel_attributes
from ..nodes import Node, copy_node, new_node

Bodies = list[tuple[str, str | None]]

_KINDS = {
    "KERNEL": "kernel",
    "MEMCPY": "memcpy",
    "MEMCPY_BATCH": "memcpy_batch",
    "MEMSET": "memset",
    "HOST": "host",
    "EMPTY": "empty",
    "EVENT_RECORD": "event_record",
    "EVENT_WAIT": "event_wait",
    "WAIT_EVENT": "event_wait",
    "EXT_SEMAS_SIGNAL": "semaphore_signal",
    "EXT_SEMAS_WAIT": "semaphore_wait",
    "MEM_ALLOC": "mem_alloc",
    "MEM_FREE": "mem_free",
    "BATCH_MEM_OP": "batch_mem_op",
    "CONDITIONAL": "conditional",
}
_EXTENT = r"(\d{1,10}|\\\{\d{1,10}(?:,\d{1,10}){0,2}\\\})"
_LAUNCH = re.compile(rf"\\<\\<\\<{_EXTENT},{_EXTENT},(\d{{1,10}})\\>\\>\\>")
_NUMBER = re.compile(r"-?\d{1,20}|0[xX][0-9A-Fa-f]{1,16}")
_BODY = re.compile(r"graph_(\d+)")
_GROUP = re.compile(r"\{((?:[^{}\\]|\\.)*+)\}")
_SUMMARY = re.compile(r"^\((\w{1,20}),(\d{1,20})\)$", re.MULTILINE)
_HANDLES = re.compile(r"(0x[0-9A-Fa-f]{1,16}) \| (0x[0-9A-Fa-f]{1,16})")


def read_label(label: str, is_octagon: bool) -> tuple[Node, Bodies]:
    """Return the node and the graphs that it contains.

    In a plain dump, only the octagon shape tells a kernel, whose name can be anything, from other kinds of node.
    """
    label = label.strip()
    if not label.startswith("{"):
        return _plain(label, is_octagon)
    heading, *rows = label[1:].strip().split("\n| ")
    kind = _KINDS.get(heading.strip(), "unknown")
    if kind == "kernel" and rows:
        return _kernel_record(rows), []
    fields = _fields(rows)
    node, bodies = _from_fields(kind, heading.strip()[:60], fields)
    node["handle"] = _number(fields, "node handle")
    return node, bodies


def _number(fields: dict[str, list[str]], key: str, index: int = 0) -> int | None:
    values = fields.get(key, [])
    if index >= len(values) or not _NUMBER.fullmatch(values[index]):
        return None
    return int(values[index], 16 if "x" in values[index].lower() else 10)


def _fields(rows: list[str]) -> dict[str, list[str]]:
    """Return the values of each key. A row has `{key | value}` pairs, or a group of keys and then one of values."""
    fields: dict[str, list[str]] = {}
    for row in rows:
        groups = [[cell.strip() for cell in group.split("|")] for group in _GROUP.findall(row)]
        is_table = len(groups) > 1 and len(groups[-2]) == len(groups[-1]) and not _NUMBER.fullmatch(groups[-2][-1])
        pairs = zip(groups[-2], groups[-1], strict=True) if is_table else (cells for cells in groups if len(cells) == 2)
        for key, value in pairs:
            fields.setdefault(key, []).append(value)
    return fields


@functools.lru_cache(maxsize=1024)
def _extent(text: str) -> tuple[int, ...]:
    return (*map(int, re.findall(r"\d+", text)), 1, 1)[:3]


def _kernel(symbol: str, text: str, **attributes: Any) -> Node:
    launch = _LAUNCH.search(text)
    node = new_node("kernel", **kernel_attributes(symbol.strip() or None), args=None, shared_bytes=None, **attributes)
    if launch:
        node["grid"], node["block"], node["shared_bytes"] = _extent(launch[1]), _extent(launch[2]), int(launch[3])
    return node


def _kernel_record(rows: list[str]) -> Node:
    identity = rows[0].rpartition(" | ")[2]
    handles = _HANDLES.search(rows[1]) if len(rows) > 1 and "node handle" in rows[1] else None
    handle, function = (int(digits, 16) for digits in handles.groups()) if handles else (None, None)
    attributes = dict(_launch_attributes(tuple(rows[2 if handles else 1 :])))
    symbol = identity.partition("\\<\\<\\<")[0].rstrip("}\n")
    return _kernel(symbol, identity[len(symbol) :], handle=handle, function=function, attributes=attributes)


@functools.lru_cache(maxsize=256)
def _launch_attributes(rows: tuple[str, ...]) -> dict[str, object]:
    """Return a kernel's launch attributes. Rows that newer drivers add are kept under their own names."""
    fields = _fields([row for row in rows if "accessPolicyWindow" not in row])
    cooperative = _number(fields, "cooperative")
    return {
        **{key: " ".join(values) for key, values in fields.items()},
        "cooperative": None if cooperative is None else bool(cooperative),
        "priority": _number(fields, "priority"),
        "cluster": None,
    }


def _from_fields(kind: str, heading: str, fields: dict[str, list[str]]) -> tuple[Node, Bodies]:
    number = functools.partial(_number, fields)
    match kind:
        case "memcpy":
            return _copy_record(fields), []
        case "memset":
            width, height, size = number("width"), number("height"), number("elementSize")
            nbytes = None if width is None or size is None else width * (height or 1) * size
            shape = {"width": width, "height": height, "element_size": size, "pitch": number("pitch")}
            return new_node(kind, None, dst=number("dptr"), nbytes=nbytes, value=number("value"), **shape), []
        case "mem_alloc":
            return new_node(kind, address=number("dptr"), nbytes=number("bytesize")), []
        case "mem_free":
            return new_node(kind, address=number("dptr")), []
        case "batch_mem_op":
            return new_node(kind, count=number("count")), []
        case "conditional":
            condition = fields.get("Conditional Type", ["conditional"])[0].lower()
            found = [(_BODY.fullmatch(values[0]), key) for key, values in fields.items()]
            bodies: Bodies = [(body[1], _branch_name(condition, key)) for body, key in found if body]
            return new_node(kind, condition, condition=condition), bodies
        case "host":
            return new_node(kind, function=number("fn"), user_data=number("userData")), []
        case "event_record" | "event_wait":
            return new_node(kind, event=number("event")), []
    return new_node(kind, heading if kind == "unknown" else None), []


def _branch_name(condition: str, key: str) -> str:
    if condition == "while":
        return "body"
    return {"True": "then", "False": "else"}.get(key, f"case {key}")


def _copy_record(fields: dict[str, list[str]]) -> Node:
    number = functools.partial(_number, fields)
    if "kind" in fields:
        # The runtime API writes these field names.
        direction = fields["kind"][0].partition(" ")[0]
        width, height = number("Width"), number("Height")
        pitch_key = "pitch"
        keys = ("ptr", "x", "y")
    else:
        direction = "to".join(kind[:1].replace("U", "D") for kind in fields.get("MemoryType", []))
        # The copy's height is the third, after those of the source and the destination.
        width, height = number("WidthInBytes"), number("Height", 2)
        pitch_key = "Pitch"
        keys = ("Device", "XInBytes", "Y")
    sides = {}
    for index, end in enumerate(("src", "dst")):
        base, x, y = (number(key, index) for key in keys)
        base, pitch = base or number("Host", index), number(pitch_key, index)
        sides.update({end: base and base + (x or 0) + (y or 0) * (pitch or 0), f"{end}_pitch": pitch})
    depth = number("Depth")
    nbytes = None if width is None else width * (height or 1) * (depth or 1)
    return copy_node(direction or None, nbytes=nbytes, width=width, height=height, depth=depth, **sides)


def _plain(label: str, is_kernel: bool) -> tuple[Node, Bodies]:
    _, heading, *rest = [*label.split("\n"), ""]
    heading = heading.strip()
    fields = {key: [value.strip()] for key, _, value in (line.partition(": ") for line in rest)}
    summary = _SUMMARY.search(label)
    first, nbytes = (summary[1], int(summary[2])) if summary else (None, None)
    bodies: Bodies = []
    if is_kernel:
        node = _kernel(heading, label, function=_number(fields, "func handle"), attributes=None)
    elif body := _BODY.fullmatch(heading):
        node, bodies = new_node("child_graph"), [(body[1], None)]
    elif heading == "MEMCPY":
        node = copy_node(first, nbytes=nbytes)
    elif heading == "MEMSET":
        node = new_node("memset", dst=None, nbytes=nbytes, value=_number({"value": [first or ""]}, "value"))
    else:
        node, _ = _from_fields(_KINDS.get(heading, "unknown"), heading[:60], fields)
    node["handle"] = _number(fields, "node handle")
    return node, bodies
