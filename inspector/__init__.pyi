# The public names. lazy_loader reads this file, and imports each name at its first use.
from . import emulator as emulator
from .analysis.comparison import NodeChange as NodeChange
from .analysis.diff import Diff as Diff
from .analysis.diff import diff as diff
from .analysis.fields import FieldChange as FieldChange
from .analysis.memory_use import MemoryUse as MemoryUse
from .capturing.current import stream as stream
from .capturing.options import CaptureOptions as CaptureOptions
from .debug.comparing import Difference as Difference
from .debug.profile import Profile as Profile
from .debug.stepping import Position as Position
from .debug.verify import Verification as Verification
from .errors import CaptureError as CaptureError
from .errors import FormatError as FormatError
from .errors import InspectorError as InspectorError
from .errors import OptionError as OptionError
from .errors import ReplayError as ReplayError
from .frontends.api.adopt import adopt as adopt
from .frontends.api.capture import capture as capture
from .frontends.api.checks import assert_safe as assert_safe
from .frontends.api.checks import blockers as blockers
from .frontends.api.graph import LiveGraph as LiveGraph
from .frontends.api.watch import Watch as Watch
from .frontends.api.watch import watch as watch
from .graphs.edits import Edit as Edit
from .graphs.probes import Probe as Probe
from .graphs.replay import Replay as Replay
from .graphs.update import UpdateResult as UpdateResult
from .model.buffers import Buffer as Buffer
from .model.findings import Finding as Finding
from .model.findings import Gap as Gap
from .model.findings import Places as Places
from .model.findings import Report as Report
from .model.formats.files import load as load
from .model.location import Location as Location
from .model.nodes import Argument as Argument
from .model.nodes import Node as Node
from .model.nodes import Use as Use
from .model.snapshot import Snapshot as Snapshot
from .model.summary import Summary as Summary
from .model.trace import Trace as Trace

__version__: str

def load_ipython_extension(shell: object) -> None: ...
