"""The one place where the user's source becomes text that is printed or saved.

A string or a comment may hold a secret, so both are masked here, and line numbers stay as they are. Code that parses
or reruns the source reads it from `linecache` instead, and shows none of it.
"""

import linecache
import re
from collections.abc import Iterable

from .wording import reads_as_a_name

IGNORE_COMMENT = re.compile(r"#\s*cudagraph:\s*ignore\[([^\]]*)\]")
_DEVICE = re.compile(r"cpu|cuda(:\d+)?")
_BEFORE_KEY = re.compile(r"[\w)\]]\[")
# `tokenize` would refuse a cell that has IPython's syntax, and takes ten times as long.
_PRIVATE_TEXT = re.compile(
    r"""
    (?P<comment>\#.*)
    | ^(?P<command>[ \t]*+(?:\w++[ ]*+=[ ]*+)?(?:!(?!=)|%(?:set_)?env\b)).*
    | (?=["'])(?P<is_formatted>(?<=[fFtT])|(?<=[fFtT][rR]))?+
      (?P<quote>(?P<is_long>\"\"\"|''')|["'])
      (?P<text>(?:
          \\[\s\S]
          # From Python 3.12, a field of an f-string may use the string's own quotes.
          | (?(is_formatted)(?:\{\{|\{(?:[^{}\n]|\{[^{}\n]*+\})*+\})|(?!))
          | (?!(?P=quote))(?(is_long)[\s\S]|.)
      )*+)
      (?P<end>(?P=quote)?)
    """,
    re.MULTILINE | re.VERBOSE,
)
# This maps a file to the lines that linecache has, and the same lines masked.
_masked_files: dict[str, tuple[list[str], list[str]]] = {}


def masked_lines(code: str) -> list[str]:
    """Return the masked lines of a whole file or cell. Do not pass a fragment, which may begin inside a string."""
    return [line.rstrip() for line in _PRIVATE_TEXT.sub(_mask, code).removesuffix("\n").split("\n")]


def lines_of(file: str | None, numbers: Iterable[int]) -> dict[int, str]:
    """Return the masked lines of a file by number, leaving out the numbers that the file lacks."""
    if not file or not (lines := linecache.getlines(file)):
        return {}
    if file not in _masked_files or _masked_files[file][0] is not lines:
        _masked_files[file] = lines, masked_lines("".join(lines))
    masked = _masked_files[file][1]
    return {number: masked[number - 1] for number in numbers if 1 <= number <= len(masked)}


def line_of(file: str | None, number: int) -> str:
    return lines_of(file, [number]).get(number, "").strip()


def _mask(found: re.Match[str]) -> str:
    if found["comment"]:
        ignore = IGNORE_COMMENT.search(found["comment"])
        return ignore[0] if ignore else ""
    if found["command"]:
        return f"{found['command']} …"
    if _is_harmless(found):
        return found[0]
    return found["quote"] + "…" + "\n" * found["text"].count("\n") + found["end"]


def _is_harmless(string: re.Match[str]) -> bool:
    """Tell whether a string may be shown: it is empty, a device, or a subscript key that reads as a name."""
    code, text = string.string, string["text"]
    is_key = _BEFORE_KEY.match(code, max(string.start() - 2, 0), string.start()) and code.startswith("]", string.end())
    return not text or bool(_DEVICE.fullmatch(text)) or bool(is_key and reads_as_a_name(text))
