"""Lists the names that some bytecode loads and stores, in a form that is the same for every Python version."""

import dis
import functools
import re
import types
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal["global", "free", "local", "attribute", "own attribute", "import", "call", "constant"]
_KINDS: dict[str, Kind] = {
    "NAME": "global",
    "GLOBAL": "global",
    "FAST": "local",
    "ATTR": "attribute",
    "METHOD": "attribute",
}
# From Python 3.13, one instruction may make two accesses, as STORE_FAST_LOAD_FAST does.
_ACCESS = re.compile(r"(LOAD|STORE|DELETE)_(?:SUPER_)?(NAME|GLOBAL|FAST|DEREF|ATTR|METHOD)")


class Mention(NamedTuple):
    """A use of a name or a string constant, or a call, whose `name` is empty. An `own attribute` is `self.name`."""

    kind: Kind
    name: str
    verb: str
    line: int | None
    last_line: int | None


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> list[Mention]:
    """Return the code's mentions in order, without those of nested functions."""
    found: list[Mention] = []
    for instruction in dis.get_instructions(code):
        lines = (
            (instruction.positions.lineno, instruction.positions.end_lineno) if instruction.positions else (None, None)
        )
        names = instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
        for (verb, where), name in zip(_ACCESS.findall(instruction.opname), names, strict=False):
            kind = _KINDS.get(where) or ("free" if name in code.co_freevars else "local")
            is_own = kind == "attribute" and found and (found[-1].name, found[-1].verb) == ("self", "LOAD")
            found.append(Mention("own attribute" if is_own else kind, name, verb, *lines))
        if instruction.opname == "IMPORT_NAME":
            found.append(Mention("import", instruction.argval, "LOAD", *lines))
        elif instruction.opname in ("CALL", "CALL_KW"):
            found.append(Mention("call", "", "LOAD", *lines))
        elif instruction.opname == "LOAD_CONST" and type(instruction.argval) is str:
            found.append(Mention("constant", instruction.argval, "LOAD", *lines))
    return found


def words_of(code: types.CodeType) -> set[str]:
    """Return every global, attribute, free variable and string constant that the code mentions."""
    return {word for word in (*code.co_names, *code.co_freevars, *code.co_consts) if type(word) is str}


def with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_nested(constant)
