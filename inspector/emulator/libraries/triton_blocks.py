"""Merge the blocks of Inductor's kernels into fewer, larger ones. Nearly all the interpreter's cost is per block."""

import math
import re
from typing import Any

# This is a quarter of the largest tensor that Triton allows.
_MOST_ELEMENTS = 1 << 18
_IS_INDUCTORS = re.compile(r"triton_(poi|per|red)_")
_TILES_X = re.compile(r"xoffset = tl\.program_id\(0\)(\.to\(tl\.int64\))? \* XBLOCK\n")
_OWN_BLOCK = re.compile(r"\bR\d+_BLOCK: tl\.constexpr = (\d+)")


def merge(name: str, text: str, arguments: dict[str, Any], blocks: int) -> int:
    """Increase XBLOCK in `arguments` if the result cannot depend on it, and return the new number of blocks."""
    uses_grid_otherwise = text.count("program_id(0)") != 1 or re.search(r"num_programs\(0\)|RSPLIT", text)
    if not _IS_INDUCTORS.match(name) or "XBLOCK" not in arguments or not _TILES_X.search(text) or uses_grid_otherwise:
        return blocks
    sizes = [int(value) for key, value in arguments.items() if key.endswith("BLOCK")]
    elements = math.prod([*sizes, *map(int, _OWN_BLOCK.findall(text))])
    is_masked = "xmask = xindex < xnumel" in text
    while blocks > 1 and 2 * elements <= _MOST_ELEMENTS and (is_masked or blocks % 2 == 0):
        arguments["XBLOCK"], elements, blocks = 2 * arguments["XBLOCK"], 2 * elements, (blocks + 1) // 2
    return blocks
