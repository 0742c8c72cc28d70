"""What every real workload is held to, and where its snapshot is kept."""

import dataclasses
import os
from pathlib import Path

from cudagraph_inspector.driver import graphs
from cudagraph_inspector.model.formats.dump import read_dump
from support.driver import handle_of
from support.notebook import problems

GPU_SNAPSHOTS = Path(__file__).parents[1] / "snapshots/gpu"
# gpu_proof.py sets this to the folder that the snapshots go to.
KEEP_IN = "CUDAGRAPH_KEEP_SNAPSHOTS"


def check_and_keep(graph, name=None):
    """It is clean, its counts are the driver's own, and its first picture is small."""
    dump = read_dump(graphs.dump(handle_of(graph))).graph
    assert (len(dump), dump.number_of_edges()) == (len(graph.graph), graph.graph.number_of_edges())
    assert problems(graph) == [], graph.validate()
    assert 0 < graph.to_svg().count('class="node ') <= 100
    if name and KEEP_IN in os.environ:
        dataclasses.replace(graph.snapshot, name=name).save(Path(os.environ[KEEP_IN], f"{name}.json.gz"))
