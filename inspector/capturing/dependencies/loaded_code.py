"""Keep the owners of a graph's compiled code alive, and detect when that code has been unloaded."""

from ...driver import kernels
from ...integrations import values
from ..memory.evidence import Evidence


class LoadedCode:
    """The functions that a graph's kernels launch, and the modules and plans that own them."""

    def __init__(self, functions: dict[int, kernels.Function], evidence: Evidence, retain: bool) -> None:
        self._functions = functions
        self._unloaded: set[int] = set()
        handles = {*functions, *(function.module for function in functions.values())}
        # A watch keeps no plan alive, but the program's own plan may own host memory that the graph copies from.
        self._has_seen_plan = not retain and any(values.is_plan(owner) for _, owner, _ in evidence.after.code_owners)
        self._owners = [
            owner
            for path, owner, own_handles in (*evidence.before.code_owners, *evidence.after.code_owners)
            if retain and (own_handles & handles if own_handles is not None else path.root in evidence.usage.names)
        ]

    @property
    def holds_library_plan(self) -> bool:
        """Tell whether one of the code's owners may also own host memory."""
        return self._has_seen_plan or any(
            values.is_plan(owner) or not values.owns_code(owner) for owner in self._owners
        )

    def inherit(self, earlier: "LoadedCode") -> None:
        if self._functions.keys() & earlier._functions.keys():
            self._owners = list({id(owner): owner for owner in self._owners + earlier._owners}.values())

    def unloaded(self) -> set[int]:
        # Asking about a dead handle has crashed the driver, so one seen dead is never asked about again.
        living = {handle: then for handle, then in self._functions.items() if handle not in self._unloaded}
        self._unloaded |= kernels.unloaded_among(living)
        return self._unloaded
