"""Tell from a function's source whether a name still holds what it was given before the latest replay.

`best = out` makes no view and runs no operator, and assigning the same tensor again changes nothing that can be seen.
Reference counts show which names have held the output. The statements between the replay and a read show the rest.
"""

import ast
import itertools
import math
import types
from collections.abc import Callable, Iterator

from ..variables.reads.source import Position, Statement, end_of, start_of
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

    `replayed_at` has the position of each function during that replay, outermost first. `holders` has the names that
    were given the output before it, and `superseded` those of them after which another variable was given it.
    `holds` tells whether a condition in a running function is true now.
    """

    def __init__(
        self,
        replayed_at: dict[types.CodeType, Position],
        holders: list[Name],
        superseded: list[Name],
        holds: Callable[[ast.expr, types.CodeType], bool],
    ) -> None:
        self._replayed_at, self._holders, self._superseded, self._holds = replayed_at, holders, superseded, holds
        self._answers: dict[tuple[Name, types.CodeType, Position], Name | None] = {}

    def kept(self, name: Name, code: types.CodeType, read: Position) -> Name | None:
        """Return the holder from which `name` has an earlier replay's result at a position in `code`, or None."""
        if (key := (name, code, read)) not in self._answers:
            self._answers[key] = self._trace_back(name, code, read)
        return self._answers[key]

    def _trace_back(self, name: Name, code: types.CodeType, read: Position) -> Name | None:
        replay, may_be_older = self._replayed_at[code], False
        stores = [store for store in stores_in(code) if overlap(store.target, name)]
        for store in sorted(stores, key=lambda store: _order_after(replay, end_of(store.statement.node)), reverse=True):
            end = end_of(store.statement.node)
            if _order_after(replay, end) >= _order_after(replay, read):
                # In `use(previous); previous = out`, the name has the value of the loop's last pass.
                may_be_older |= start_of(store.statement.node) > read > replay and _is_repeated_after(
                    store.statement, read
                )
                continue
            if holder := self._kept_in(store, code):
                return holder
            if _may_be_skipped(store, code, replay, read, self._holds):
                may_be_older = True
            elif len(store.target) <= len(name) and ANY_ITEM not in store.target:
                return None
        holders = self._holders if may_be_older else self._superseded
        return next((holder for holder in holders if overlap(holder, name)), None)

    def _kept_in(self, store: Store, code: types.CodeType) -> Name | None:
        """Return the holder of an earlier result that a store passes on."""
        node = store.statement.node
        if not start_of(node) < self._replayed_at[code] <= end_of(node):
            return _first(self.kept(source, code, end_of(node)) for source in store.sources if source != store.target)
        # This statement made the replay, so its value comes from the next function on that replay's stack.
        callee = dict(itertools.pairwise(self._replayed_at)).get(code)
        if not callee or not isinstance(node, ast.Assign):
            return None
        return _first(
            self.kept(source, callee, end_of(returned))
            for returned in (statement.node for statement in statements_of(callee))
            if isinstance(returned, ast.Return) and returned.value
            for target, value in unpacked(node.targets[0], returned.value)
            if name_in(target) == store.target
            for source in sources_of(value)
        )

    def left_behind(
        self, name: Name, running: dict[types.CodeType, Position], methods: list[types.CodeType]
    ) -> Name | None:
        """Return the holder that a finished call left in the attribute `name`, whose object has these methods."""
        alike = [holder for holder in self._holders if holder[1:] and name[1:] and holder[-1] == name[-1]]
        if not alike:
            return None
        stores = [(store, code) for code in methods for store in stores_in(code) if store.target[1:] == name[-1:]]
        given = [(store, code) for store, code in stores if store.sources and code.co_name != "__init__"]
        if given and all(_keeps_best_so_far(store) and code not in running for store, code in given):
            # In `if tracker.update(out): save(tracker.best)`, the attribute has just been assigned.
            is_chosen = any(
                _encloses(test, read) and not _encloses(test, self._replayed_at[code])
                for code, read in running.items()
                if code in self._replayed_at
                for test in _tests_in(code)
            )
            return None if is_chosen else name
        finished = (code for code in self._replayed_at if code not in running)
        return _first(self.kept(holder, code, (math.inf, 0)) for code in finished for holder in alike)


def _keeps_best_so_far(store: Store) -> bool:
    """Tell whether a store is under a test that its own branch changes, as in `if loss < self.best_loss:`."""
    branch = next(store.statement.headers(), None)
    if not isinstance(branch, ast.If):
        return False
    assigned = {name_in(target) for node in branch.body for target, _, _ in assignments(node)} - {store.target, None}
    return any(name_in(part) in assigned for part in ast.walk(branch.test))


def _first(holders: Iterator[Name | None]) -> Name | None:
    return next(filter(None, holders), None)


def _order_after(replay: Position, position: Position) -> tuple[bool, Position]:
    """Return a sort key for the order in which code follows a replay. What is above it runs in the next pass."""
    return position < replay, position


def _encloses(node: ast.If | ast.For | ast.While, position: Position) -> bool:
    return start_of(node.body[0]) <= position <= (node.end_lineno or 0, node.end_col_offset or 0)


def _tests_in(code: types.CodeType) -> list[ast.If]:
    return [statement.node for statement in statements_of(code) if isinstance(statement.node, ast.If)]


def _is_repeated_after(statement: Statement, read: Position) -> bool:
    """Tell whether a loop runs the statement each time that it has made the read."""
    headers = list(statement.headers())
    is_in_loop = any(isinstance(node, ast.For | ast.While) and _encloses(node, read) for node in headers)
    return is_in_loop and all(_encloses(node, read) for node in headers if isinstance(node, ast.If))


def _may_be_skipped(
    store: Store,
    code: types.CodeType,
    replay: Position,
    read: Position,
    holds: Callable[[ast.expr, types.CodeType], bool],
) -> bool:
    """Tell whether a pass may get from the replay to the read without a store that an earlier pass made."""
    headers = list(store.statement.headers())
    loops = [node for node in headers if isinstance(node, ast.For | ast.While)]
    is_read_after_loop = any(not _encloses(loop, read) for loop in loops)
    continues = (start_of(each.node) for each in statements_of(code) if isinstance(each.node, ast.Continue))
    if is_read_after_loop and any(replay < at < start_of(store.statement.node) for at in continues):
        return True
    tests_passed = {ast.dump(node.test) for node in _tests_in(code) if _encloses(node, read)}
    alike = [other.statement.node for other in stores_in(code) if other.target == store.target]
    for node in headers:
        if not isinstance(node, ast.If) or _encloses(node, replay) or ast.dump(node.test) in tests_passed:
            continue
        # A name that is bound once and read in each pass is a static output.
        is_static = _tests_for_unset(node.test, store.target) and not is_read_after_loop
        is_in_both = all(any(other in branch for other in alike) for branch in (node.body, node.orelse))
        if is_static or is_in_both or _is_setting(node.test, code, loops[-1] if loops else None):
            continue
        # A test that still has the operands of the latest pass shows which way that pass went.
        is_in_body = not node.orelse or start_of(store.statement.node) < start_of(node.orelse[0])
        taken = node.test if is_in_body else ast.UnaryOp(ast.Not(), node.test)
        if _is_reassigned(node, code, replay, read) or not holds(taken, code):
            return True
    return store.target in store.sources


def _is_reassigned(branch: ast.If, code: types.CodeType, replay: Position, read: Position) -> bool:
    """Tell whether a variable in a branch's test is assigned between the branch and the read."""
    variables = {node.id for node in ast.walk(branch.test) if isinstance(node, ast.Name)}
    first, last = _order_after(replay, start_of(branch)), _order_after(replay, read)
    later = (each.node for each in statements_of(code) if first < _order_after(replay, end_of(each.node)) < last)
    targets = (part for node in later for part in ast.walk(node.target if isinstance(node, ast.For) else node))
    stored = (name_in(part) for part in targets if isinstance(getattr(part, "ctx", None), ast.Store))
    return any(name and name[0] in variables for name in stored)


def _tests_for_unset(test: ast.expr, name: Name) -> bool:
    """Tell whether a test is `name is None`, or `key not in table` for an item of that table."""
    if not isinstance(test, ast.Compare):
        return False
    if isinstance(test.ops[0], ast.NotIn):
        return name_in(test.comparators[0]) == name[:-1]
    return isinstance(test.ops[0], ast.Is) and name_in(test.left) == name


def _is_setting(test: ast.expr, code: types.CodeType, loop: ast.stmt | None) -> bool:
    """Tell whether a test is a plain flag that the loop does not assign, or with no loop, that no call passes in."""
    stores = (
        store for store in stores_in(code) if not loop or loop in (store.statement.node, *store.statement.headers())
    )
    varying = [store.target for store in stores]
    varying += [] if loop else [(name,) for name in code.co_varnames[: code.co_argcount] if name != "self"]
    return (flag := name_in(test)) is not None and not any(overlap(flag, name) for name in varying)
