"""Get the handle of another library's graph object, and the way to launch it."""

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..errors import OptionError
from ..model.arguments import LOWEST_ADDRESS
from ..model.nodes import Node
from .setup import PoolId

_WRAPPERS = ("CUgraph", "cudaGraph_t")
_EXECUTABLES = ("CUgraphExec", "cudaGraphExec_t", "Graph")
_PHILOX_STATE = struct.Struct("<QQQB")
_HANDLES = {*_WRAPPERS, *_EXECUTABLES, "GraphDefinition"}


@dataclass
class Owner:
    """Another library's graph object.

    `handle` returns 0 once the library has reset its graph. `launch` uses the library's current stream.
    """

    library: str
    handle: Callable[[], int]
    launch: Callable[[], object] | None = None
    pools: tuple[PoolId, ...] = ()
    # Returns a weakly held graph object, or None once it is reset or gone.
    graph: Callable[[], object] = type(None)
    # The library's own graph and executable, where `handle` gives a clone.
    own_handles: Callable[[], tuple[int, ...]] = tuple

    def advances_generator_for(self, nodes: Iterable[Node]) -> bool:
        """Tell whether these nodes get new random numbers only from the library's own launch."""
        return self.library == "torch" and any(map(_has_philox_state, nodes))

    @property
    def packages(self) -> set[str]:
        """Return the packages that must be set up on our stream for `launch`."""
        return {self.library.lower()}


def _has_philox_state(node: Node) -> bool:
    """Tell whether a kernel takes a Philox state.

    Attention keeps it inside a struct: two pointers, a small offset, and the flag that it was captured.
    """
    if "PhiloxCudaState" in (node["symbol"] or ""):
        return True
    if "attention" not in node["name"]:
        return False
    for _, data in node.get("args") or ():
        for start in range(0, len(data) - _PHILOX_STATE.size + 1, 8):
            seed, offset, within_graph, is_captured = _PHILOX_STATE.unpack_from(data, start)
            if is_captured == 1 and within_graph < LOWEST_ADDRESS <= min(seed, offset):
                return True
    return False


def handle_in(value: Any) -> int | None:
    """Return the handle of a graph or executable of cuda.bindings or cuda.core, or quickly None for other values."""
    kind = type(value)
    if kind.__name__ not in _HANDLES or not str(kind.__module__).startswith("cuda."):
        return None
    return int(value if kind.__module__.startswith("cuda.bindings") else value.handle)


def is_executable(value: object) -> bool:
    return type(value).__name__ in _EXECUTABLES and handle_in(value) is not None


def cuda_owner_of(graph: Any) -> Owner:
    """Return the `Owner` of a graph of cuda.bindings or cuda.core, or raise an error that says what the value is."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(graph).__mro__}
    if type(graph).__name__ in _WRAPPERS:
        return Owner("CUDA", lambda: int(graph))
    if ("cuda", "GraphBuilder") in kinds:
        try:
            return cuda_owner_of(graph.graph_definition)
        except (AttributeError, RuntimeError):
            raise OptionError("This builder has no graph to show: call end_building(), with cuda.core 1.1+.") from None
    if ("cuda", "GraphDefinition") in kinds:
        return Owner("cuda.core", lambda: int(graph.handle or 0))
    raise OptionError(_refusal(graph, kinds))


def _refusal(graph: Any, kinds: set[tuple[str, str]]) -> str:
    if isinstance(graph, int):
        return "A bare integer could crash the driver: if it is a graph, wrap it in cuda.bindings.driver.CUgraph(...)."
    if is_executable(graph):
        return (
            "This is only an executable, whose nodes cannot be read: give the graph or builder it came from, or run "
            "%cudagraph_watch or cgi.watch() before it is instantiated."
        )
    if ("cudnn", "pygraph") in kinds:
        return "A cuDNN graph is not a CUDA graph yet: fill a CUgraph with its populate_cuda_graph, and give that."
    return f"A value of type {type(graph).__name__} is no graph of cuda.bindings, torch, CuPy, Warp or cuda.core."
