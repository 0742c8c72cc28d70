"""Detect which host random generators a run draws from, since a replay will not draw again."""

from typing import Any

from ..integrations import generators
from ..variables import threads


class HostDraws:
    """A monitor of host generators. `found` has each one that advanced, with the line after which that was noticed."""

    def __init__(self, own: list[Any]) -> None:
        # Another thread may be drawing from the global ones.
        states = {} if threads.others() else generators.global_states()
        self._unmoved = {name: (state, state.read()) for name, state in states.items() if state.is_on_host}
        self.found: dict[str, int | None] = {}
        for generator in own:
            self.add(generator)

    def add(self, generator: Any) -> None:
        if (state := generators.state_of(generator)) and state.is_on_host:
            self._unmoved.setdefault(f"a {type(generator).__name__}", (state, state.read()))

    def check(self, line: int | None) -> None:
        for name, (state, before) in list(self._unmoved.items()):
            if not state.same(state.read(), before):
                self.found[name] = line
                del self._unmoved[name]
