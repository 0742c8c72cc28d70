"""The one reader of bytecode: what some code does with which names, in terms that hold for every Python."""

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
# From 3.13 one instruction may be two, as in STORE_FAST_LOAD_FAST.
_ACCESS = re.compile(r"(LOAD|STORE|DELETE)_(?:SUPER_)?(NAME|GLOBAL|FAST|DEREF|ATTR|METHOD)")


class Mention(NamedTuple):
    """A use of a name, of a string, or of a call, whose `name` is empty. An `own attribute` is one of `self`."""

    kind: Kind
    name: str
    verb: str
    line: int | None
    last_line: int | None


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> list[Mention]:
    """In order, without those of the functions inside it."""
    found: list[Mention] = []
    for each in dis.get_instructions(code):
        lines = (each.positions.lineno, each.positions.end_lineno) if each.positions else (None, None)
        names = each.argval if type(each.argval) is tuple else (each.argval,)
        for (verb, where), name in zip(_ACCESS.findall(each.opname), names, strict=False):
            kind = _KINDS.get(where) or ("free" if name in code.co_freevars else "local")
            is_own = kind == "attribute" and found and found[-1][1:3] == ("self", "LOAD")
            found.append(Mention("own attribute" if is_own else kind, name, verb, *lines))
        if each.opname == "IMPORT_NAME":
            found.append(Mention("import", each.argval, "LOAD", *lines))
        elif each.opname in ("CALL", "CALL_KW"):
            found.append(Mention("call", "", "LOAD", *lines))
        elif each.opname == "LOAD_CONST" and type(each.argval) is str:
            found.append(Mention("constant", each.argval, "LOAD", *lines))
    return found


def words_of(code: types.CodeType) -> set[str]:
    """Every global, attribute, free variable and string that it spells out."""
    return {word for word in (*code.co_names, *code.co_freevars, *code.co_consts) if type(word) is str}


def with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_nested(constant)
