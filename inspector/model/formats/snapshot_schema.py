"""The schema of a saved snapshot, which msgspec checks. Unknown keys are ignored."""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct

from ..collectives import Collective
from ..findings import GapKind
from ..nodes import Parameter
from ..probes import ProbePlot

Count = Annotated[int, Meta(ge=0)]
Change = Literal["added", "removed", "changed"]
Extent = tuple[Count, Count, Count]


class Place(Struct):
    """A saved `Location`."""

    file: str | None
    line: Count
    function: str
    cell: str = ""
    text: str = ""


class Buffer(Struct):
    """A saved `Buffer`."""

    name: str
    address: Count
    nbytes: Count | None
    role: str
    space: str
    dtype: str | None
    shape: tuple[Count, ...] | None
    line: Count | None
    aliases: tuple[str, ...]


class Gap(Struct):
    """A saved `Gap`."""

    message: str
    kind: GapKind


class Finding(Struct):
    """A saved `Finding`."""

    rule: str
    severity: Literal["error", "warning", "info"]
    message: str
    help: str
    nodes: tuple[Count, ...]
    line: Count | None
    file: str | None = None
    stack: tuple[Place, ...] = ()
    subject: str | None = None
    graph: str | None = None
    ranks: tuple[Count, ...] = ()
    places: dict[Literal["made", "changed", "captured", "replayed", "read", "inner"], Place | None] = {}


class EdgeData(TypedDict):
    """The data of an edge that is not a default one."""

    type: str | None
    from_port: Count | None
    to_port: Count | None
    change: NotRequired[Change]


class Edge(Struct, array_like=True):
    """A saved edge, as a list of two or three items."""

    source: Count
    target: Count
    data: EdgeData | None = None


_NUMBERS = "line parent handle function shared_bytes src dst nbytes width height depth src_pitch dst_pitch pitch "
_NUMBERS += "element_size address event user_data count number layer symbol frames"
# The keys are those of model.nodes.Node, but `symbol` and `frames` are indices into tables, and `args` are in hex.
_NODE_KEYS = {
    **dict.fromkeys(_NUMBERS.split(), Count | None),
    **dict.fromkeys(("library", "direction", "condition", "branch", "operator", "module", "phase"), str | None),
    **dict.fromkeys(("grid", "block"), Extent | None),
    **dict.fromkeys(("stack", "changes", "labels", "missing"), tuple[str, ...] | None),
    "kind": str,
    "name": str,
    "dump_id": str,
    "lacks_edge_order": bool,
    "disabled": bool,
    "uses": tuple[tuple[Count, Count, str | None, Count | None, bool], ...],
    "copies": tuple[tuple[Literal["HtoH", "HtoD", "DtoH", "DtoD"], Count, Count, Count], ...],
    "value": int | None,
    "args": tuple[tuple[Count, Annotated[str, Meta(pattern=r"\A(?:[0-9a-fA-F]{2})*+\Z")]], ...] | None,
    "parameters": tuple[Parameter, ...],
    "attributes": dict[str, int | bool | str | tuple[Count, ...] | None] | None,
    "operands": dict[str, str] | None,
    "collectives": tuple[Collective, ...],
    "change": Change | None,
}
Node = TypedDict("Node", _NODE_KEYS, total=False)  # type: ignore[misc]


class Document(Struct):
    """A whole snapshot file, after its format and version."""

    name: str
    device: str | None
    source: list[tuple[Count, str]]
    notes: list[str]
    broken_at: Count | None
    symbols: list[str]
    nodes: list[Node]
    edges: list[Edge]
    buffers: list[Buffer]
    findings: list[Finding]
    skipped: list[str]
    omissions: tuple[Gap, ...] = ()
    file: str | None = None
    places: tuple[Place, ...] = ()
    stacks: tuple[tuple[Count, ...], ...] = ()
    module_classes: dict[str, str] = {}
    blocks: tuple[tuple[Count, Count, Count, Count | None], ...] = ()
    pool_bytes: Count = 0
    edits: tuple[str, ...] = ()
    probes: tuple[ProbePlot, ...] = ()
    cell: str = ""


class Versioned(Struct):
    """The one field that every version of a saved file has."""

    version: Count
