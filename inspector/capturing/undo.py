"""Put names back after a capture that will never be launched, so that they do not point at memory with no value."""

from ..variables.scan import Scan
from ..variables.scope import MISSING, Variables
from ..variables.usage import Usage


class Undo:
    def __init__(self, variables: Variables, usage: Usage, before: Scan) -> None:
        self._variables = variables
        self._values = {name: variables.get(name) for name in usage.assigns}
        self._array_names = {path.root for path, array in before.arrays if not array.on_host}
        self._restorers = before.restorers

    def restore(self, only_arrays: bool = False) -> None:
        """A failed cell keeps its other assignments, as any cell does."""
        for name, value in self._values.items():
            if value is not MISSING and (name in self._array_names or not only_arrays):
                self._variables.set(name, value)
        for restore in self._restorers:
            restore()
        self._values, self._restorers = {}, []
