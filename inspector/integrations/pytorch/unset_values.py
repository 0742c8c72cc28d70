"""Follow what eager code computes from a graph's outputs before their first replay.

A warm-up may compute on such garbage and drop the result, as serving engines do between the pieces of a model. It
matters only once it reaches the host.
"""

import weakref
from typing import Any

from ...model.events import OutputValue
from ..events import WorkEvents
from .hooks import Operator
from .values import describe, flattened, is_tensor
from .waits import waits_for_gpu


class UnsetValues:
    """A taint tracker. `sources` maps each live storage to the unset output that it was computed from."""

    def __init__(self, events: WorkEvents) -> None:
        self._events = events
        self.sources: weakref.WeakKeyDictionary[Any, OutputValue] = weakref.WeakKeyDictionary()

    def follow(self, operator: Operator, given: dict[str, Any], result: Any, source: OutputValue | None) -> None:
        """Propagate the taint through an operator. `source` is an unset output that the operator read directly."""
        written = operator.schema.written(given)
        for storage in _storages([given.get(key) for key in written]):
            self.sources.pop(storage, None)
        operands = _storages([given.get(key) for key in operator.schema.operands])
        source = source or next(filter(None, map(self.sources.get, operands)), None)
        if source and waits_for_gpu(operator, given):
            self._events.unset_value_read(source, operator.name)
        elif source and not written:
            self.sources.update(dict.fromkeys(_storages(result), source))


def _storages(values: Any) -> list[Any]:
    arrays = map(describe, filter(is_tensor, flattened(values)))
    return [array.owner for array in arrays if array and array.owner is not None]
