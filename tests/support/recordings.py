"""The graphs that were recorded on a GPU, and snapshots of them with their lines and variables."""

import functools
import gzip
import json
import tempfile
from pathlib import Path

import cudagraph_inspector as cgi
from cudagraph_inspector.capturing.memory.address_space import AddressSpace
from cudagraph_inspector.capturing.memory.evidence import Evidence
from cudagraph_inspector.capturing.memory.naming import name_memory
from cudagraph_inspector.driver.memory import Allocation
from cudagraph_inspector.driver.walk import GraphWalk
from cudagraph_inspector.integrations.library import Segment
from cudagraph_inspector.integrations.observations import Observations
from cudagraph_inspector.integrations.values import Array, PathStep
from cudagraph_inspector.model.addresses import AddressRange
from cudagraph_inspector.variables import scan
from cudagraph_inspector.variables.scope import Scope, Variables
from cudagraph_inspector.variables.usage import VariableUsage
from support.notebook import run_python

FOLDER = Path(__file__).parents[1] / "recordings"
NAMES = sorted(
    path.name.removesuffix(".json.gz") for path in FOLDER.glob("*.json.gz") if "exec_update" not in path.name
)
CELLS = ["cupy_jacobi", "llama_32_layers", "llama_80_layers_train", "resnet50", *(n for n in NAMES if "torch" in n)]
_scratch = tempfile.TemporaryDirectory(prefix="cudagraph-recordings-")


@functools.cache
def recorded(name):
    return json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))


def flattened(graph):
    """The recorded nodes, each child graph's after its holder."""
    return [each for node in graph["nodes"] for each in (node, *flattened(node.get("child", {"nodes": []})))]


def walked(name):
    return GraphWalk(cgi.emulator.rebuild(recorded(name)["graph"])).graph


def named_snapshot(name):
    """What a capture of that cell with --no-ops would have shown, from what the GPU reported."""
    data = recorded(name)
    source = dict(enumerate([f"%%cudagraph {name}", *data["cell"].split("\n")], 1))
    snapshot = cgi.Snapshot(walked(name), data["environment"]["gpu"], name, source)
    for node, facts, line in zip(snapshot.nodes, data["graph"]["nodes"], data["node_lines"], strict=True):
        node.update(line=line + 1, handle=facts["handle"], **({"function": facts["func"]} if "func" in facts else {}))
    name_memory(snapshot, _evidence(data))
    return snapshot


def _evidence(data):
    usage = VariableUsage.of(
        Scope(name="cell", codes=(compile("\n" + data["cell"], "cell", "exec"),), variables=Variables({}), source={})
    )
    before, after = scan.Scan(), scan.Scan()
    for each in data["variables"]:
        root, *parts = each["name"].split(".")
        path = scan.Path(root, tuple(PathStep(f"[{part}]" if part.isdigit() else f".{part}") for part in parts))
        layout = (each["dtype"].removeprefix("torch."), tuple(each["shape"]), each["device"] == "cpu")
        for found in (after,) if root in usage.assigns else (before, after):
            found.arrays.append((path, Array(each["address"], each["nbytes"], *layout)))
    segments = [(s["address"], s["size"], any(s["pool"])) for s in data.get("allocator_segments", [])]
    segments += [(array.address, array.nbytes, False) for _, array in after.arrays]

    @functools.cache
    def allocation_at(address):
        return next((Allocation(at, size, 0, False, 0) for at, size, _ in segments if at <= address < at + size), None)

    space = AddressSpace()
    space.allocation_at = allocation_at
    space.segments = sorted(Segment(AddressRange(at, size), "pool", None) for at, size, private in segments if private)
    return Evidence(usage, before, after, Observations(None), space, ["pool"])


@functools.cache
def saved_llama():
    """The path of the recorded Llama as a snapshot. Rebuilding it takes the emulator, so a child process does."""
    path = Path(_scratch.name, "llama.json.gz")
    run_python(
        f"""
        from cudagraph_inspector.examples import toy
        from cudagraph_inspector.model.findings import Gap, Report
        from support.recordings import named_snapshot
        cgi.emulator.install()
        toy.start()
        snapshot = named_snapshot("llama_32_layers")
        skipped = "This graph was recorded earlier, so only its structure was checked."
        snapshot.report = Report(snapshot.validate(), [Gap(skipped, "limit")])
        snapshot.save({str(path)!r})
        """,
        device=False,
    )
    return path
