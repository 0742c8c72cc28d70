"""Find GPU work that the user's code does only while it is being captured, or only while it is not."""

import ast
import linecache
import types
from collections.abc import Container, Iterable, Iterator

from .. import integrations
from ..model.facts import Divergence
from ..model.location import Location
from ..model.snapshot import Snapshot

_REMEDY = "Do the same GPU work whether or not a capture is running, or move that work out of the capture."


def one_sided_work(
    snapshot: Snapshot, codes: Iterable[types.CodeType], eager_lines: Container[tuple[str, int]]
) -> Iterator[Divergence]:
    """`eager_lines` have launched outside a capture. Work on both sides may be two ways to one result."""
    probes = {library.capture_probe for library in integrations.loaded()}
    for code in {each for each in codes if probes.intersection(each.co_names)}:
        file, own = code.co_filename, {line for _, _, line in code.co_lines()}
        for branch in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if not isinstance(branch, ast.If) or branch.lineno not in own or not _asks(branch.test, probes):
                continue
            lines = range(branch.body[0].lineno, (branch.end_lineno or 0) + 1)
            inside = [
                number for number, node in enumerate(snapshot.nodes) if _is_from(node.get("frames", ()), file, lines)
            ]
            eager = [line for line in lines if (file, line) in eager_lines]
            statement = Location(file, branch.lineno, code.co_name)
            under = [node["frames"] for node in snapshot.nodes if _is_from(node.get("frames", ()), file, own)]
            stack = (under[0][0], statement) if under and under[0][0].function != code.co_name else (statement,)
            if inside and not eager and not branch.orelse:
                how = f"does GPU work that it does not do otherwise, because of the test at {statement.short}"
                yield Divergence("In a capture", how, _REMEDY, stack, tuple(inside))
            elif eager and not inside:
                how = f"leaves out GPU work that it does otherwise, because of the test at {statement.short}"
                yield Divergence("In a capture", how, _REMEDY, stack)


def _asks(test: ast.expr, probes: Container[str | None]) -> bool:
    return any(getattr(each, "attr", getattr(each, "id", "")) in probes for each in ast.walk(test))


def _is_from(stack: Iterable[Location], file: str, lines: Container[int | None]) -> bool:
    return any(place.file == file and place.line in lines for place in stack)
