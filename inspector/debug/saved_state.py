"""Save the user's arrays, variables and generators, and put them back whatever happens."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..analysis.users import possible_writers
from ..driver import memory, streams, waiting
from ..errors import InspectorError
from ..frameworks import generators
from ..frameworks.values import Array
from ..model import wording
from ..variables.scan import Scan, scan_variables
from .target import DebugTarget

_PATIENCE_SECONDS = 10


def available_bytes() -> int:
    with contextlib.suppress(OSError, TypeError):
        return 1024 * int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1])  # type: ignore[index]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 1 << 62


class SavedState:
    """Copies go to host memory. `copies` is how many of them the tool will need, to refuse in time."""

    def __init__(self, target: DebugTarget, copies: int = 1) -> None:
        self._target, variables = target, target.variables
        roots = target.dependencies.usage.names
        # Holding the scan holds the arrays, so that an eager run which rebinds a name frees nothing.
        self.scan = scan_variables(variables, roots, only_first=True) if roots else Scan()
        arrays = self._arrays(target)
        needed, available = copies * sum(array.nbytes for array in arrays), available_bytes()
        if needed > 0.8 * available:
            raise InspectorError(
                f"Nothing ran: copies of the arrays would need {wording.size(needed)} of host memory, and "
                f"{wording.size(available)} is free. Try smaller inputs, or fewer replays."
            )
        self.contents = {array.range: (array, target.read(array)) for array in arrays}
        self._names = {name: variables.get(name) for name in (target.dependencies.usage.assigns if roots else ())}
        self._containers = [(each, _items(each)) for each in self.scan.containers]
        self._generators = generators.save_global_generators() + [*map(generators.save_generator, self.scan.generators)]
        self._launches = target.graph.launches

    def _arrays(self, target: DebugTarget) -> list[Array]:
        """What the graph may write, and what the eager cell may."""
        kept = {index: array for index, array in target.dependencies.lasting_arrays().items() if array.nbytes}
        read_only = {array.range for index, array in kept.items() if not possible_writers(target.snapshot, index)}
        rebound = {change.name for change in target.dependencies.changes}
        read_only -= {array.range for index, array in kept.items() if target.snapshot.buffers[index].name in rebound}
        named = [array for path, array in self.scan.arrays if path.is_read(target.dependencies.usage)]
        with target.on_device():
            found = {
                each.range: each
                for each in (*kept.values(), *named)
                if each.on_host or memory.is_reachable(each.address)
            }
        return [array for key, array in found.items() if key not in read_only]

    def restore(self) -> None:
        target = self._target
        for name, value in self._names.items():
            target.variables.set(name, value)
        for container, items in self._containers:
            _refill(container, items)
        for restore in (*self.scan.restorers, *self._generators):
            restore()
        target.graph.launches = self._launches
        with target.on_device():
            if streams.fault(target.stream):
                return
            if not waiting.wait_until_idle(target.context, target.stream, _PATIENCE_SECONDS):
                raise InspectorError("The GPU is still busy, so the arrays could not be put back as they were.")
        for array, data in self.contents.values():
            # Only what differs: read-only host memory would crash on a write.
            if not array.on_host or target.read(array) != data:
                target.write(array, data)

    @contextlib.contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.restore()


def _items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [part for item in dict.items(container) for part in item]
    return list((deque if isinstance(container, deque) else list).__iter__(container))


def _refill(container: Any, items: list[Any]) -> None:
    now = _items(container)
    if len(now) != len(items) or any(one is not other for one, other in zip(now, items, strict=True)):
        container.clear()
        if isinstance(container, dict):
            container.update(zip(items[::2], items[1::2], strict=True))
        else:
            container.extend(items)
