"""Which of the host's random generators a run draws from. A replay will not."""

from typing import Any

from ..integrations import generators
from ..variables import threads


class HostDraws:
    """`found` has each generator that has moved, with the line after which that was first noticed."""

    def __init__(self, own: list[Any]) -> None:
        # Another thread may be drawing from the global ones.
        states = {} if threads.others() else generators.global_states()
        states |= {f"a {type(each).__name__}": state for each in own if (state := generators.state_of(each))}
        self._unmoved = {name: (state, state.read()) for name, state in states.items() if state.is_on_host}
        self.found: dict[str, int | None] = {}

    def check(self, line: int | None) -> None:
        for name, (state, before) in list(self._unmoved.items()):
            if not state.same(state.read(), before):
                self.found[name] = line
                del self._unmoved[name]
