"""How a program refills each input of a graph between replays."""

from dataclasses import dataclass
from typing import Literal

from . import wording
from .location import Location

When = Literal["each", "sometimes", "graph", "unseen", "never"]
TITLES: dict[When, str] = {
    "each": "before each replay",
    "sometimes": "now and then",
    "graph": "by another graph",
    "unseen": "where the watch cannot see",
    "never": "no write seen",
}


@dataclass(slots=True)
class InputUse:
    """How one input, the snapshot's `buffer`, is refilled.

    The input was written before `refills` replays, most recently before replay `last_refill` at `place`. `fewest_rows`
    and `most_rows` bound the refills whose extent is known, which a Triton kernel's is not.
    """

    name: str
    buffer: int
    when: When = "never"
    rows: int | None = None
    refills: int = 0
    last_refill: int = 0
    place: Location | None = None
    fewest_rows: int | None = None
    most_rows: int | None = None
    # An input is stale if the program was expected to refill it, did not, and its contents did not change.
    is_stale: bool = False

    @property
    def rows_refilled(self) -> str:
        if self.most_rows is None or self.rows is None:
            return ""
        if self.fewest_rows == self.rows:
            return f"all {self.rows:,} rows" if self.rows > 1 else "1 row"
        fewest = "" if self.fewest_rows == self.most_rows else f"{self.fewest_rows:,} to "
        return f"{fewest}{self.most_rows:,} of {self.rows:,} rows"

    @property
    def account(self) -> str:
        when = f"not since replay {self.last_refill:,}" if self.is_stale and self.refills else TITLES[self.when]
        when = "seen only before the first replay" if self.when == "never" and self.refills else when
        parts = (
            f"stale: {when}" if self.is_stale else when,
            f"at {self.place.short}" if self.place else "",
            self.rows_refilled,
        )
        return ", ".join(filter(None, parts))

    def __str__(self) -> str:
        about = ", ".join(filter(None, (self.place.short if self.place else "", self.rows_refilled)))
        return f"`{self.name}` ({about})" if about else f"`{self.name}`"


def inputs_sentence(graph: str, inputs: list[InputUse]) -> str:
    parts = []
    for when in ("each", "sometimes"):
        if group := [str(use) for use in inputs if use.when == when]:
            parts.append(f"{TITLES[when]}, {wording.listed(group, 4 if when == 'each' else 2)}")
    if never := sum(use.when == "never" for use in inputs):
        parts.append(f"no refill was seen of {wording.count(never, 'other')}")
    return f"The inputs of `{graph}` are refilled: {'; '.join(parts)}."
