"""Read the programs in tests/cases.

A case's docstring is its title. `A if BAD else B` is a mistake and its remedy, and `# <- RULE WORD...` marks the line
that a finding must name. A notebook is in the percent format: `# %%` starts a cell, and magics are commented out.
"""

import ast
import re
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[1] / "cases"


class Mark(NamedTuple):
    line: int
    rule: str
    words: list[str]


def by_title(folder):
    paths = [path for path in sorted((FOLDER / folder).glob("*.py")) if path.name != "helpers.py"]
    return {ast.get_docstring(ast.parse(path.read_text())): path for path in paths}


def marks(path):
    found = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if mark := line.partition("# <- ")[2]:
            rule, *words = mark.split()
            found.append(Mark(number, rule, words))
    return found


def cells(path):
    return [re.sub(r"\A# (?=%)", "", cell.strip()) for cell in path.read_text().split("\n# %%\n")]
