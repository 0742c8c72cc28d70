"""Instantiates, launches and updates executable graphs."""

import ctypes
from typing import NamedTuple

from .api import CudaError, check, cuda, entry_point, label

# Without this flag, the second launch of a graph that allocates and never frees fails. torch sets it too.
_AUTO_FREE_ON_LAUNCH = 1
# Without this flag, the priorities of the captured streams are ignored. torch sets it too.
_USE_NODE_PRIORITY = 8
_UPDATE_REFUSED = 910
# The names are in the order of CUgraphExecUpdateResult.
_UPDATE_RESULTS = [
    "SUCCESS",
    "ERROR",
    "TOPOLOGY_CHANGED",
    "NODE_TYPE_CHANGED",
    "FUNCTION_CHANGED",
    "PARAMETERS_CHANGED",
    "NOT_SUPPORTED",
    "UNSUPPORTED_FUNCTION_CHANGE",
    "ATTRIBUTES_CHANGED",
]


class _UpdateInfo(ctypes.Structure):
    _fields_ = [("result", ctypes.c_int), ("node", ctypes.c_uint64), ("from_node", ctypes.c_uint64)]


class UpdateVerdict(NamedTuple):
    """The result of cuGraphExecUpdate, and the node that caused a refusal."""

    result: str
    node_handle: int


class Executable:
    """A CUgraphExec. Its context must be current."""

    def __init__(self, graph: int) -> None:
        self._handle = check(cuda.cuGraphInstantiate(graph, _AUTO_FREE_ON_LAUNCH | _USE_NODE_PRIORITY))
        self._is_uploaded = False

    def upload(self, stream: int) -> None:
        if not self._is_uploaded:
            check(cuda.cuGraphUpload(self._handle, stream))
        self._is_uploaded = True

    def launch(self, stream: int) -> None:
        launch(self._handle, stream)

    def update(self, graph: int) -> UpdateVerdict:
        return update(int(self._handle), graph)

    def set_child(self, original_node: int, child: int) -> bool:
        """Give a child-graph node the parameters of `child`. Return False if the driver refuses."""
        return not cuda.cuGraphExecChildGraphNodeSetParams(self._handle, original_node, child)[0]

    def set_enabled(self, original_node: int, is_enabled: bool) -> None:
        check(cuda.cuGraphNodeSetEnabled(self._handle, original_node, int(is_enabled)))

    def __int__(self) -> int:
        return int(self._handle)

    def destroy(self) -> None:
        cuda.cuGraphExecDestroy(self._handle)


def launch(executable: int, stream: int) -> None:
    check(cuda.cuGraphLaunch(executable, stream))


def update(executable: int, graph: int) -> UpdateVerdict:
    # The bindings drop the reason and the node when the driver refuses.
    info = _UpdateInfo()
    code = entry_point("cuGraphExecUpdate", 12000, 3)(executable, graph, ctypes.addressof(info))
    if code not in (0, _UPDATE_REFUSED):
        raise CudaError(code)
    known = info.result < len(_UPDATE_RESULTS) and bool(code) == bool(info.result)
    return UpdateVerdict(_UPDATE_RESULTS[info.result] if known else "ERROR", info.node)


def instantiate(graph: int) -> tuple[Executable | None, str | None]:
    """Return the executable and None, or None and the name and number of CUDA's error."""
    try:
        return Executable(graph), None
    except CudaError as error:
        return None, label(error.code)
