"""Find GPU work that the user's code does only while it is being captured, or only while it is not."""

import ast
import linecache
import types
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field

from .. import integrations
from ..model.facts import Divergence
from ..model.location import Location
from ..model.snapshot import Snapshot

_REMEDY = "Do the same GPU work whether or not a capture is running, or move that work out of the capture."


@dataclass
class EagerLines:
    """The user's files and lines that have launched work outside a capture, and those that have waited for it."""

    launched: set[tuple[str, int]] = field(default_factory=set)
    waited: set[tuple[str, int]] = field(default_factory=set)


def one_sided_work(snapshot: Snapshot, codes: Iterable[types.CodeType], eager: EagerLines) -> Iterator[Divergence]:
    """Yield the capture tests with GPU work on one side only. Work on both sides may be two ways to one result."""
    probes = {library.capture_probe for library in integrations.loaded()}
    for code in {code for code in codes if probes.intersection(code.co_names)}:
        file, own = code.co_filename, {line for _, _, line in code.co_lines()}
        tree = ast.parse("".join(linecache.getlines(file)))
        for branch, other_side in _branches(tree):
            if branch.lineno not in own or not _asks(branch.test, probes):
                continue
            both = [*branch.body, *other_side]
            lines = range(both[0].lineno, (both[-1].end_lineno or 0) + 1)
            inside = [
                number for number, node in enumerate(snapshot.nodes) if _is_from(node.get("frames", ()), file, lines)
            ]
            statement = Location(file, branch.lineno, code.co_name)
            under = [node["frames"] for node in snapshot.nodes if _is_from(node.get("frames", ()), file, own)]
            stack = (under[0][0], statement) if under and under[0][0].function != code.co_name else (statement,)
            if inside and not any(map(_computes, other_side)) and not any((file, n) in eager.launched for n in lines):
                how = f"does GPU work that it does not do otherwise, because of the test at {statement.short}"
                yield Divergence("In a capture", how, _REMEDY, stack, tuple(inside))
            elif not inside and _has_lasting_work(both, _names_in(tree, own - set(lines)), file, eager):
                how = f"leaves out GPU work that it does otherwise, because of the test at {statement.short}"
                yield Divergence("In a capture", how, _REMEDY, stack)


def _branches(tree: ast.AST) -> Iterator[tuple[ast.If, list[ast.stmt]]]:
    """Yield each `if` with its else branch, which after an early return is the rest of the block."""
    blocks = (getattr(node, part, None) for node in ast.walk(tree) for part in ("body", "orelse", "finalbody"))
    for block in (block for block in blocks if isinstance(block, list)):
        for at, branch in enumerate(block):
            if isinstance(branch, ast.If):
                leaves = isinstance(branch.body[-1], ast.Return | ast.Continue)
                yield branch, branch.orelse or (block[at + 1 :] if leaves else [])


def _computes(statement: ast.stmt) -> bool:
    return not isinstance(statement, ast.Return) or not isinstance(statement.value, ast.Name | None)


def _has_lasting_work(statements: list[ast.stmt], read_outside: set[str], file: str, eager: EagerLines) -> bool:
    """Tell whether statements launch work that affects an array, unlike a check or a log line."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    returned = (_names_in(node) for node in nodes if isinstance(node, ast.Return))
    read_outside = read_outside.union(*returned)
    for node in nodes:
        if isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.Return):
            lines = {(file, line) for line in range(node.lineno, (node.end_lineno or 0) + 1)}
            is_local = isinstance(node, ast.Assign) and all(
                isinstance(target, ast.Name) and target.id not in read_outside for target in node.targets
            )
            if lines & eager.launched and not lines & eager.waited and not is_local:
                return True
    return False


def _names_in(tree: ast.AST, lines: Container[int | None] | None = None) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if lines is None or name.lineno in lines}


def _asks(test: ast.expr, probes: Container[str | None]) -> bool:
    return any(getattr(node, "attr", getattr(node, "id", "")) in probes for node in ast.walk(test))


def _is_from(stack: Iterable[Location], file: str, lines: Container[int | None]) -> bool:
    return any(place.file == file and place.line in lines for place in stack)
