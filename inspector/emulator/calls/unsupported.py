"""Driver functions that libraries require to exist, and that the emulated device refuses."""

import functools
import logging

from ..abi import Code
from ..entry_points import entry
from ..handles import CallError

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
    raise CallError(Code.NOT_SUPPORTED)


@entry()
def emulatorLacks(name: bytes) -> None:
    """Refuse a call by name. shim.c sends every driver symbol that has no entry point here."""
    _refuse(name.decode())


for _what, _names in _FUNCTIONS.items():
    entry(*_names)(functools.partial(_refuse, _what))
