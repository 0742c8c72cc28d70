"""Tell from a function's source whether a name still holds what it was given before the latest replay.

`best = out` makes no view and runs no operator, and assigning the same tensor again changes nothing that can be seen.
Reference counts show which names have held the output. The statements between the replay and a read show the rest.
"""

import ast
import itertools
import math
import types
from collections.abc import Iterator

from ..variables.reads.source import Statement
from ..variables.reads.stores import (
    ANY_ITEM,
    Name,
    Store,
    assignments,
    name_in,
    overlap,
    sources_of,
    statements_of,
    stores_in,
    unpacked,
)


class KeptNames:
    """The names that may have been kept across a graph's latest replay.

    `replay_lines` has the line that each function was at in that replay, outermost first. `holders` has the names that
    were given the output before it, and `superseded` those of them after which another variable was given it.
    """

    def __init__(self, replay_lines: dict[types.CodeType, int], holders: list[Name], superseded: list[Name]) -> None:
        self._replay_lines, self._holders, self._superseded = replay_lines, holders, superseded
        self._answers: dict[tuple[Name, types.CodeType, float], Name | None] = {}

    def kept(self, name: Name, code: types.CodeType, line: float) -> Name | None:
        """Return the holder from which `name` has an earlier replay's result at a line of `code`, or None."""
        if (key := (name, code, line)) not in self._answers:
            self._answers[key] = self._trace_back(name, code, line)
        return self._answers[key]

    def _trace_back(self, name: Name, code: types.CodeType, line: float) -> Name | None:
        replay_line, may_be_older = self._replay_lines[code], False
        stores = [store for store in stores_in(code) if overlap(store.target, name)]
        for store in sorted(stores, key=lambda store: _order_after(replay_line, store.statement.node), reverse=True):
            start = store.statement.node.lineno
            if _order_after(replay_line, store.statement.node) >= (line < replay_line, line):
                # In `use(previous); previous = out`, the name has the value of the loop's last pass.
                may_be_older |= start > line >= replay_line and _is_repeated_after(store.statement, line)
                continue
            if holder := self._kept_in(store, code):
                return holder
            if _may_be_skipped(store, code, replay_line, line):
                may_be_older = True
            elif len(store.target) <= len(name) and ANY_ITEM not in store.target:
                return None
        holders = self._holders if may_be_older else self._superseded
        return next((holder for holder in holders if overlap(holder, name)), None)

    def _kept_in(self, store: Store, code: types.CodeType) -> Name | None:
        """Return the holder of an earlier result that a store passes on."""
        node = store.statement.node
        if not node.lineno <= self._replay_lines[code] <= _last_line(node):
            return _first(self.kept(source, code, node.lineno) for source in store.sources if source != store.target)
        # This statement made the replay, so its value comes from the next function on that replay's stack.
        callee = dict(itertools.pairwise(self._replay_lines)).get(code)
        if not callee or not isinstance(node, ast.Assign):
            return None
        return _first(
            self.kept(source, callee, returned.lineno)
            for returned in (statement.node for statement in statements_of(callee))
            if isinstance(returned, ast.Return) and returned.value
            for target, value in unpacked(node.targets[0], returned.value)
            if name_in(target) == store.target
            for source in sources_of(value)
        )

    def left_behind(self, name: Name, running: list[types.CodeType], methods: list[types.CodeType]) -> Name | None:
        """Return the holder that a finished call left in the attribute `name`, whose object has these methods."""
        alike = [holder for holder in self._holders if holder[1:] and name[1:] and holder[-1] == name[-1]]
        if not alike:
            return None
        stores = [(store, code) for code in methods for store in stores_in(code) if store.target[1:] == name[-1:]]
        given = [store for store, code in stores if store.sources and code.co_name != "__init__"]
        if given and all(map(_keeps_best_so_far, given)):
            return name
        finished = (code for code in self._replay_lines if code not in running)
        return _first(self.kept(holder, code, math.inf) for code in finished for holder in alike)


def _keeps_best_so_far(store: Store) -> bool:
    """Tell whether a store is under a test that its own branch changes, as in `if loss < self.best_loss:`."""
    branch = next(store.statement.headers(), None)
    if not isinstance(branch, ast.If):
        return False
    assigned = {name_in(target) for node in branch.body for target, _, _ in assignments(node)} - {store.target, None}
    return any(name_in(part) in assigned for part in ast.walk(branch.test))


def _first(holders: Iterator[Name | None]) -> Name | None:
    return next(filter(None, holders), None)


def _order_after(replay_line: int, node: ast.stmt) -> tuple[bool, float]:
    """Return a sort key for the order in which statements follow a replay. Those above it run in the next pass."""
    return _last_line(node) < replay_line, node.lineno


def _last_line(node: ast.stmt) -> int:
    return (node.iter if isinstance(node, ast.For) else node).end_lineno or 0


def _spans(node: ast.stmt, line: float) -> bool:
    return node.lineno < line <= (node.end_lineno or 0)


def _is_repeated_after(statement: Statement, line: float) -> bool:
    """Tell whether a loop runs the statement each time that it has run that line."""
    headers = list(statement.headers())
    is_in_loop = any(isinstance(node, ast.For | ast.While) and node.lineno < line for node in headers)
    return is_in_loop and all(_spans(node, line) for node in headers if isinstance(node, ast.If))


def _may_be_skipped(store: Store, code: types.CodeType, replay_line: int, line: float) -> bool:
    """Tell whether a pass may get from the replay to a read at `line` without a store that an earlier pass made."""
    headers, nodes = list(store.statement.headers()), [statement.node for statement in statements_of(code)]
    loops = [node for node in headers if isinstance(node, ast.For | ast.While)]
    is_read_after_loop = any(not _spans(loop, line) for loop in loops)
    continues = (node.lineno for node in nodes if isinstance(node, ast.Continue))
    if is_read_after_loop and any(replay_line < at < store.statement.node.lineno for at in continues):
        return True
    tests_passed = {ast.dump(node.test) for node in nodes if isinstance(node, ast.If) and _spans(node, line)}
    alike = [other.statement.node for other in stores_in(code) if other.target == store.target]
    for node in headers:
        if not isinstance(node, ast.If) or _spans(node, replay_line) or ast.dump(node.test) in tests_passed:
            continue
        # A name that is bound once and read in each pass is a static output.
        is_static = _tests_for_none(node.test, store.target) and not is_read_after_loop
        is_in_both = all(any(other in branch for other in alike) for branch in (node.body, node.orelse))
        if not (is_static or is_in_both or _is_setting(node.test, code, loops[-1] if loops else None)):
            return True
    return store.target in store.sources


def _tests_for_none(test: ast.expr, name: Name) -> bool:
    return isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is) and name_in(test.left) == name


def _is_setting(test: ast.expr, code: types.CodeType, loop: ast.stmt | None) -> bool:
    """Tell whether a test is a plain flag that the loop does not assign, or with no loop, that no call passes in."""
    stores = (
        store for store in stores_in(code) if not loop or loop in (store.statement.node, *store.statement.headers())
    )
    varying = [store.target for store in stores]
    varying += [] if loop else [(name,) for name in code.co_varnames[: code.co_argcount] if name != "self"]
    return (flag := name_in(test)) is not None and not any(overlap(flag, name) for name in varying)
