"""Work out from a kernel's body how it uses a pointer.

Two kernels can share a pointer and use different parts of its array. So this also works out, for plain index
arithmetic, whether the grid's first thread uses the array's start. Whatever it cannot follow counts as unknown.
"""

import ast
import functools
import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

from .syntax import closing_bracket, end_of_expression

_SUBSCRIPT = re.compile(r"[\s)]*\[")
_ASSIGNMENT = re.compile(r"\s*(?:\.\s*\w+\s*)*((?:[-+*/%&|^]|<<|>>)?=(?!=))|[\s)]*(?:\.\w+\s*)*(\+\+|--)")
_DEREFERENCE = re.compile(r"(?:[;{}()]|\+\+|--|\belse|[-+*/=<>,?:])\s*\*\s*\Z")
_INCREMENT = re.compile(r"(?:\+\+|--)\s*\*?\s*\Z")
_POINTER_CAST = re.compile(r"[(<]([^()<>]*)\*\s*[)>][\s(&]*\Z")
_GUARD = re.compile(r"\b(?:(if|for|while|switch)\s*(?:constexpr\s*)?\(|else\b(?!\s*if\b))")
_LEAVES = re.compile(r"\b(?:return|continue|break|goto)\b")
_NUMBER_SYNTAX = re.compile(r"\((?:\s*(?:unsigned|int|long|\w+_t)\b)+\s*\)|static_cast<[^>]*>|(?<=\d)[uUlL]+\b")
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_CONTEXT = 80
# Generated code may have thousands of subscripts, and each is followed back through the body.
_MOST_FOLLOWED = 16


class PointerUse(NamedTuple):
    """A summary of a kernel's uses of one pointer parameter."""

    is_assigned: bool
    is_used_otherwise: bool
    may_lose_const: bool
    first_thread_assigns_start: bool
    is_indexed_from_start: bool


class _Mention(NamedTuple):
    position: int
    # The subscript, which is "0" for `*p`, or None if the pointer itself is used.
    subscript: str | None
    assignment: str | None


class _Guard(NamedTuple):
    """The code from `start` to `end` runs only if the condition is as `needed`."""

    condition: str
    needed: bool
    start: int
    end: int


class KernelBody:
    """A kernel's body, with the conditions that guard each part of it."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._guards = list(self._find_guards())
        self._assignments = functools.cache(self._find_assignments)
        self._value = functools.cache(self._find_value)

    def use_of(self, name: str) -> PointerUse:
        mentions = [self._mention(found) for found in self._occurrences(name)]
        elements = [mention for mention in mentions if mention.subscript is not None]
        stores = [mention for mention in elements if mention.assignment]
        casts = (_POINTER_CAST.search(self._before(mention.position)) for mention in mentions)
        return PointerUse(
            is_assigned=bool(stores),
            is_used_otherwise=any(mention.subscript is None or mention.assignment != "=" for mention in mentions),
            may_lose_const=any(cast and "const" not in cast[1].split() for cast in casts),
            first_thread_assigns_start=any(
                self._starts(name, store) and self._runs(store.position) for store in stores[:_MOST_FOLLOWED]
            ),
            # A stencil skips a fixed border, which its neighbours still read.
            is_indexed_from_start=any(
                self._starts(name, mention) and self._runs(mention.position) is not None
                for mention in elements[:_MOST_FOLLOWED]
            ),
        )

    def _occurrences(self, name: str) -> list[re.Match[str]]:
        pattern = re.compile(rf"(?<![\w.])(?<!->){re.escape(name)}\b")
        return list(pattern.finditer(self._text)) if name else []

    def _before(self, position: int) -> str:
        return self._text[max(position - _CONTEXT, 0) : position]

    def _mention(self, found: re.Match[str]) -> _Mention:
        before, end = self._before(found.start()), found.end()
        subscript = "0" if _DEREFERENCE.search(before) else None
        if opening := _SUBSCRIPT.match(self._text, end):
            end = closing_bracket(self._text, opening.end() - 1) + 1
            subscript = self._text[opening.end() : end - 1]
        assignment = _ASSIGNMENT.match(self._text, end)
        sign = "++" if _INCREMENT.search(before) else None
        if assignment:
            sign = assignment[1] or assignment[2]
        return _Mention(found.start(), subscript, sign)

    def _starts(self, name: str, mention: _Mention) -> bool:
        """Tell whether the first thread's index is 0, counting any offset added to the pointer."""
        return self._value(mention.subscript or "", mention.position) == 0 == self._variable(name, mention.position, 0)

    def _runs(self, position: int) -> bool | None:
        """Tell whether the first thread reaches a position. Return None if that is unknown."""
        guards = [guard for guard in self._guards if guard.start <= position < guard.end]
        values = [self._value(guard.condition, guard.start, guard.needed) for guard in guards]
        if None in values:
            return None
        return all(bool(value) == guard.needed for value, guard in zip(values, guards, strict=True))

    def _find_guards(self) -> Iterator[_Guard]:
        text = self._text
        for found in _GUARD.finditer(text):
            start = closing_bracket(text, found.end() - 1) + 1 if found[1] else found.end()
            condition = text[found.end() : start - 1] if found[1] in ("if", "for", "while") else ""
            if found[1] == "for":
                condition = "".join(condition.split(";")[1:2])
            end = self._end_of_statement(start)
            yield _Guard(condition, True, start, end)
            if found[1] == "if" and _LEAVES.search(text, start, end):
                yield _Guard(condition, False, end, len(text))
        if conditional := re.search(r"#\s*if(?s:.*)#\s*endif", text):
            yield _Guard("", True, *conditional.span())

    def _end_of_statement(self, start: int) -> int:
        while (found := re.compile("[;{(]").search(self._text, start)) and found[0] != ";":
            start = closing_bracket(self._text, found.start())
            if found[0] == "{":
                return start
        return found.start() if found else len(self._text)

    def _variable(self, name: str, position: int, value: int | None = None) -> int | None:
        """Return a variable's value at a position, for the first thread in the first pass of each loop."""
        for start, sign, given in self._assignments(name):
            if start >= position:
                break
            new = self._value(given, start)
            if sign == "=":
                value = new
            elif sign != "+=" or new != 0:
                value = None
        return value

    def _find_assignments(self, name: str) -> list[tuple[int, str, str]]:
        """Return the position, operator and right side of each assignment, except a `for` loop's step."""
        assignments = []
        for found in self._occurrences(name):
            mention, sign = self._mention(found), _ASSIGNMENT.match(self._text, found.end())
            if mention.subscript is None and mention.assignment:
                end = end_of_expression(self._text, found.end())
                if self._text[end : end + 1] != ")" or self._before(found.start()).rstrip()[-1:] not in ";,+-":
                    given = self._text[sign.end() : end] if sign and sign[1] else ""
                    assignments.append((found.start(), mention.assignment, given))
        return assignments

    def _find_value(self, expression: str, position: int, needed: bool = True) -> int | None:
        """Evaluate a C expression for the first thread. C's arithmetic is close enough for Python's parser."""
        text = " ".join(_NUMBER_SYNTAX.sub("", expression).replace("&&", " and ").replace("||", " or ").split())
        try:
            return self._evaluate(ast.parse(text, mode="eval").body, position, needed)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def _evaluate(self, node: ast.expr, position: int, needed: bool = True) -> int | None:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Attribute(ast.Name("threadIdx" | "blockIdx")):
                return 0
            case ast.Name(name):
                return self._variable(name, position)
            case ast.BinOp(left, sign, right):
                a, b = self._evaluate(left, position), self._evaluate(right, position)
                if type(sign) in _ARITHMETIC and a is not None and b is not None:
                    return _ARITHMETIC[type(sign)](a, b)
                keeps_zero = isinstance(sign, ast.Mult | ast.Div | ast.Mod | ast.LShift | ast.RShift | ast.BitAnd)
                return 0 if (keeps_zero and a == 0) or (isinstance(sign, ast.Mult) and b == 0) else None
            case ast.Compare(left, [sign], [right]) if type(sign) in _COMPARISONS:
                a, b = self._evaluate(left, position), self._evaluate(right, position)
                # The first thread passes a check of the size. A check of a lower bound may go either way.
                if a == 0 and b is None and isinstance(sign, (ast.Lt | ast.LtE) if needed else (ast.Gt | ast.GtE)):
                    return needed
                return None if a is None or b is None else _COMPARISONS[type(sign)](a, b)
            case ast.BoolOp(sign, operands):
                values = [self._evaluate(operand, position, needed) for operand in operands]
                return None if None in values else (all if isinstance(sign, ast.And) else any)(values)
        return None
