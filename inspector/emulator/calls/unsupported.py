"""Functions that libraries insist on finding, and that the emulated device does not carry out."""

import functools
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


def _refuse(what: str) -> None:
    _log.warning("The emulated device lacks %s. That part of the program needs a GPU.", what)
    raise Failure(Code.NOT_SUPPORTED)


@entry()
def emulatorLacks(name: bytes) -> None:
    """Every symbol of the driver that has no entry point leads here."""
    _refuse(name.decode())


for _what, _names in _FUNCTIONS.items():
    entry(*_names)(functools.partial(_refuse, _what))
