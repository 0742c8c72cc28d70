"""Finds the dumps in a file that may be a log: indented, double-spaced, prefixed, or written by several ranks."""

import re
from typing import NamedTuple

# A dump starts with `digraph` at the start of a line, or with the driver's exact words after a log prefix.
START = re.compile(r'digraph(?:(?<![^\n]digraph)[ \t]*"?\w*"?\s*| dot )\{')
# This matches the prefixes with which torchrun, srun and mpirun mark each rank's lines.
_RANK = re.compile(r"[^\"{]*?\b(?:rank|default)\W?\d+|\s*\d{1,5}: |\[\d+,\d+\]", re.IGNORECASE)


class Excerpt(NamedTuple):
    """A dump as the driver wrote it.

    `lines_above` is its offset in the file, or None if its lines were rearranged.
    """

    text: str
    lines_above: int | None


def dumps_in(text: str) -> list[Excerpt]:
    text = text.replace("}digraph dot {", "}\ndigraph dot {")
    starts = [text.rfind("\n", 0, found.start()) + 1 for found in START.finditer(text)] if "digraph" in text else []
    ranks = list(dict.fromkeys(_rank(text[start : start + 200].partition("\n")[0]) for start in starts))
    if len(ranks) < 2 or None in ranks:
        return _split(text, starts)
    lines: dict[str | None, list[str]] = {}
    for line in text.split("\n"):
        lines.setdefault(_rank(line), []).append(line)
    return [Excerpt(excerpt.text, None) for rank in ranks for excerpt in dumps_in("\n".join(lines[rank]))]


def _rank(line: str) -> str | None:
    return re.findall(r"\d+", found[0])[-1] if (found := _RANK.match(line[:200])) else None


def _split(text: str, starts: list[int]) -> list[Excerpt]:
    excerpts = []
    lines_above = counted = 0
    for previous, start, stop in zip([0, *starts], starts, [*starts[1:], len(text)], strict=False):
        # Earlier releases of the emulator put its label on the line above the dump.
        line_above = text.rfind("\n", 0, max(text.rfind("\n", 0, start), 0)) + 1
        label = text.rfind("// device: ", max(previous, line_above), start)
        start = start if label < 0 else text.rfind("\n", 0, label) + 1
        lines_above += text.count("\n", counted, start)
        counted = start
        plain = _without_prefix(text[start:stop])
        is_spaced = re.search(r"digraph dot \{[ \t]*\n\n", plain)
        excerpts.append(Excerpt(plain.replace("\n\n", "\n"), None) if is_spaced else Excerpt(plain, lines_above))
    return excerpts


def _without_prefix(text: str) -> str:
    """Remove from every line the log prefix that precedes `digraph`."""
    start = text.find("digraph dot {")
    if start <= 0:
        return text
    prefix = text[text.rfind("\n", 0, start) + 1 : start]
    if not prefix:
        return text
    words = prefix.rstrip()
    # A timestamp differs from line to line, and an empty line may have lost its last spaces.
    pattern = r"\d+".join(map(re.escape, re.split(r"\d+", words))) + rf"[ \t]{{0,{len(prefix) - len(words)}}}"
    return re.sub(f"(?m)^{pattern}", "", text)
