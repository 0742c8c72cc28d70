"""Functions that libraries insist on finding, and that the emulated device does not carry out."""

import logging

from ..abi import Code
from ..entry_points import entry
from ..handles import Failure

_log = logging.getLogger("cudagraph_inspector.emulator")
_FUNCTIONS = {
    "memory and events that processes share": (
        "cuIpcOpenEventHandle",
        "cuMemImportFromShareableHandle",
        "cuMemPoolImportFromShareableHandle",
        "cuMemPoolImportPointer",
    ),
    "the driver's linker": ("cuLinkCreate", "cuLinkDestroy"),
    "graphics resources": ("cuGraphicsUnmapResources", "cuGraphicsUnregisterResource"),
    "textures, surfaces and their arrays": (
        "cuArray3DCreate",
        "cuArrayDestroy",
        "cuMipmappedArrayCreate",
        "cuMipmappedArrayDestroy",
        "cuMipmappedArrayGetLevel",
        "cuSurfObjectCreate",
        "cuSurfObjectDestroy",
        "cuTexObjectCreate",
        "cuTexObjectDestroy",
    ),
}


def _offer_refusal(what: str, names: tuple[str, ...]) -> None:
    @entry(*names)
    def refuse() -> None:
        _log.warning("The emulated device lacks %s. That part of the program needs a GPU.", what)
        raise Failure(Code.NOT_SUPPORTED)


for _what, _names in _FUNCTIONS.items():
    _offer_refusal(_what, _names)
