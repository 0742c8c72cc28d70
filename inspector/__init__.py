"""A debugger for CUDA graphs. In a notebook: `%load_ext cudagraph_inspector`, then `%%cudagraph` above a cell."""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from .errors import CaptureError, FormatError, InspectorError, OptionError, ReplayError

if TYPE_CHECKING:
    from . import emulator
    from .analysis.comparison import NodeChange
    from .analysis.diff import Diff, diff
    from .analysis.fields import FieldChange
    from .analysis.memory_use import MemoryUse
    from .capturing.current import stream
    from .capturing.options import CaptureOptions
    from .debug.comparing import Difference
    from .debug.profile import Profile
    from .debug.stepping import Position
    from .debug.verify import Verification
    from .frontends.api.adopt import adopt
    from .frontends.api.capture import capture
    from .frontends.api.checks import assert_safe, blockers
    from .frontends.api.graph import LiveGraph
    from .frontends.api.watch import Watch, watch
    from .graphs.edits import Edit
    from .graphs.probes import Probe
    from .graphs.replay import Replay
    from .graphs.update import UpdateResult
    from .model.buffers import Buffer
    from .model.findings import Finding, Gap, Places, Report
    from .model.formats.files import load
    from .model.location import Location
    from .model.nodes import Argument, Node, Use
    from .model.snapshot import Snapshot
    from .model.summary import Summary
    from .model.trace import Trace

__version__ = "0.1.0"
__all__ = [
    "Argument",
    "Buffer",
    "CaptureError",
    "CaptureOptions",
    "Diff",
    "Difference",
    "Edit",
    "FieldChange",
    "Finding",
    "FormatError",
    "Gap",
    "InspectorError",
    "LiveGraph",
    "Location",
    "MemoryUse",
    "Node",
    "NodeChange",
    "OptionError",
    "Places",
    "Position",
    "Probe",
    "Profile",
    "Replay",
    "ReplayError",
    "Report",
    "Snapshot",
    "Summary",
    "Trace",
    "UpdateResult",
    "Use",
    "Verification",
    "Watch",
    "adopt",
    "assert_safe",
    "blockers",
    "capture",
    "diff",
    "emulator",
    "load",
    "stream",
    "watch",
]

# Loaded on first use, so that importing the package loads no CUDA, IPython or widget code.
_HOMES = {
    "Argument": "model.nodes",
    "Buffer": "model.buffers",
    "CaptureOptions": "capturing.options",
    "Diff": "analysis.diff",
    "Difference": "debug.comparing",
    "Edit": "graphs.edits",
    "FieldChange": "analysis.fields",
    "Finding": "model.findings",
    "Gap": "model.findings",
    "Places": "model.findings",
    "Summary": "model.summary",
    "LiveGraph": "frontends.api.graph",
    "Location": "model.location",
    "MemoryUse": "analysis.memory_use",
    "Node": "model.nodes",
    "NodeChange": "analysis.comparison",
    "Position": "debug.stepping",
    "Probe": "graphs.probes",
    "Profile": "debug.profile",
    "Replay": "graphs.replay",
    "Report": "model.findings",
    "Snapshot": "model.snapshot",
    "Trace": "model.trace",
    "UpdateResult": "graphs.update",
    "Use": "model.nodes",
    "Verification": "debug.verify",
    "Watch": "frontends.api.watch",
    "watch": "frontends.api.watch",
    "adopt": "frontends.api.adopt",
    "assert_safe": "frontends.api.checks",
    "blockers": "frontends.api.checks",
    "capture": "frontends.api.capture",
    "diff": "analysis.diff",
    "load": "model.formats.files",
    "stream": "capturing.current",
}

# Hidden from type checkers, for which it would make every misspelt name exist.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "emulator":
            return importlib.import_module(".emulator", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A kernel's source can be seen only as it is compiled, which may be long before a capture. The hook loads with these.
for _compiler in ("cuda.bindings.nvrtc", "cuda.bindings.driver", "cuda.core._program", "cupy.cuda.compiler"):
    wrapt.register_post_import_hook(f"{__name__}.integrations.cuda_c.nvrtc:follow_sources", _compiler)


def load_ipython_extension(shell: Any) -> None:
    from .frontends.magic import register

    register(shell)
