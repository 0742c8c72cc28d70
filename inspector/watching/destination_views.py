"""Find the views that the program has made for a replay to fill, as in `out = outputs[:size]; graph.replay()`.

Such a view is made between two replays, like one that was kept from the earlier. Only the source tells them apart.
"""

import ast
import functools
import types
from collections.abc import Iterator

from ..integrations.values import attributes
from ..variables.reads.source import end_of, position_of
from ..variables.reads.stores import Name, assignments, name_in, statements_of, stores_in
from ..variables.scope import locals_of
from .concurrent_callers import Offsets

# `.detach()` and `.data` are left out, since a program calls them on a result.
_SHAPING_METHODS = ("view", "view_as", "narrow", "select", "reshape", "flatten", "squeeze", "unsqueeze", "t")


def destination_views(frames: list[types.FrameType], previous: Offsets) -> Iterator[object]:
    """Yield the views for the replay that `frames` are starting. `previous` is the stack of the graph's last replay."""
    for frame in frames:
        code = frame.f_code
        for root, *steps in _views_made_above(code, code.co_filename, frame.f_lasti, previous.get(code, frame.f_lasti)):
            value = (locals_of(frame, is_this_threads=True) or frame.f_globals).get(root)
            for step in steps:
                value = attributes(value).get(step.removeprefix("."))
            yield value


# The file name is part of the cache key, because code objects from different files can compare equal.
@functools.lru_cache(maxsize=256)
def _views_made_above(code: types.CodeType, filename: str, offset: int, previous_offset: int) -> list[Name]:
    """Return the names that are given a slice or a reshaped view above a replay, and not straight after another."""
    replay, previous = position_of(code, offset), position_of(code, previous_offset)
    if previous < replay:
        return []
    assigned_below = {store.target for store in stores_in(code) if end_of(store.statement.node) >= replay}
    return [
        name
        for statement in statements_of(code)
        for target, value, is_addition in assignments(statement.node)
        if not is_addition and _makes_view(value) and (name := name_in(target)) and name not in assigned_below
    ]


def _makes_view(node: ast.expr) -> bool:
    is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _SHAPING_METHODS
    return is_call or isinstance(node, ast.Subscript)
