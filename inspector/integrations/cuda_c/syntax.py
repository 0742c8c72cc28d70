"""Scan C source for comments, brackets and lists, without a preprocessor or types."""

import re

_COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_BRACKET = re.compile(r"[\[({})\]]")
_END_OF_EXPRESSION = re.compile(r"[\[({})\];,]")


def without_comments(source: str) -> str:
    """Remove comments, and also string literals, which may contain brackets."""
    return _COMMENT_OR_LITERAL.sub(" ", source)


def closing_bracket(text: str, opening: int) -> int:
    """Return the position of the matching bracket, or the end of the text."""
    depth = 0
    for bracket in _BRACKET.finditer(text, opening):
        depth += 1 if bracket[0] in "[({" else -1
        if not depth:
            return bracket.start()
    return len(text)


def end_of_expression(text: str, start: int) -> int:
    while (found := _END_OF_EXPRESSION.search(text, start)) and found[0] in "[({":
        start = closing_bracket(text, found.start()) + 1
    return found.start() if found else len(text)


def split_list(text: str) -> list[str]:
    """Split at the commas outside brackets and template arguments."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "[({<") - (character in "])}>")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]
