"""Small phrases that messages share."""

import functools
import re
from collections.abc import Sequence

_WORD = re.compile(r"(?=.{0,24}$)([A-Z]{0,5}[a-z]*)([A-Z][a-z]{2,}){0,4}\d{0,6}([a-zA-Z]\d{0,4})?")


def count(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith(("py", "ry")) else noun + ("es" if noun.endswith("ch") else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def faults(errors: int, warnings: int) -> str:
    """Return a phrase such as `1 error, 2 warnings`, or "" if there are none."""
    return ", ".join(count(number, noun) for number, noun in ((errors, "error"), (warnings, "warning")) if number)


def size(nbytes: int) -> str:
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if nbytes >= 1 << shift:
            return f"{nbytes / (1 << shift):.1f}".removesuffix(".0") + f" {unit}"
    return count(nbytes, "byte")


def duration(seconds: float) -> str:
    for scale, unit in ((1, "s"), (1e-3, "ms")):
        if seconds >= scale:
            return f"{seconds / scale:,.2f} {unit}"
    return f"{seconds * 1e6:.1f} µs"


def dimensions(extent: Sequence[int]) -> str:
    shown = list(extent)
    while len(shown) > 1 and shown[-1] == 1:
        shown.pop()
    return "×".join(map(str, shown))


def listed(items: Sequence[str], limit: int = 4) -> str:
    """Join the items as `a`, `a and b` or `a, b, c and 7 more`."""
    shown = list(items) if len(items) <= limit else [*items[: limit - 1], f"{len(items) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def printable(text: str) -> str:
    """Escape the characters in a user's text that a terminal or an XML parser would act on."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text.replace("\t", " "))


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


@functools.lru_cache(maxsize=4096)
def reads_as_a_name(key: str) -> bool:
    """Tell whether a key looks like a name, as `layers.0.q_proj` does. Other keys may be secrets, and are not shown."""
    return len(key) <= 120 and key.count(" ") < 3 and all(map(_WORD.fullmatch, re.split(r"[_.\-/: ]", key)))
