"""Generates the manual's rules page: `python -m cudagraph_inspector.rules.manual > docs/rules.md`."""

from . import all_rules
from .rule import Blocks

_INTRODUCTION = """# Rules

This page is made from the rules' docstrings by `python -m cudagraph_inspector.rules.manual > docs/rules.md`.

An error is certain, a warning is very likely a mistake, and info is worth knowing. Where the evidence is weaker than
usual, a rule reports one step or two lower, as its section says.

| Rule | Severity | Stops a replay | What it means |
|---|---|---|---|"""
_STOPS = {Blocks.NOTHING: "", Blocks.UNLESS_FORCED: "unless `force=True`"}


def rules_page() -> str:
    rows, sections = [], []
    for module in all_rules():
        rule, text = module.RULE, (module.__doc__ or "").strip()
        cells = (
            f"[`{rule.name}`](#{rule.name})",
            rule.severity,
            _STOPS.get(rule.blocks, "always"),
            text.split("\n")[0],
        )
        rows.append(f"| {' | '.join(cells)} |")
        sections.append(f"\n## {rule.name}\n\n{text}")
    return "\n".join([_INTRODUCTION, *rows, *sections]) + "\n"


if __name__ == "__main__":
    print(rules_page(), end="")
