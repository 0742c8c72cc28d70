"""What a GPU said, once gpu_proof.py has kept it; and the Llama that the tour and the README show."""

import dataclasses
import re

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.analysis.fold_tree import FoldTree
from cudagraph_inspector.analysis.view import View
from cudagraph_inspector.model.formats.snapshot_json import write_snapshot
from support import showcase
from support.workloads import GPU_SNAPSHOTS

KEPT = sorted(GPU_SNAPSHOTS.glob("*.json.gz"))


@pytest.mark.parametrize("path", [*KEPT, showcase.TOUR], ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_is_a_gpus_and_is_clean_named_and_folded(path):
    snapshot = cgi.load(path)
    assert snapshot.device not in (None, "emulated") and any(each.is_named for each in snapshot.buffers)
    assert [each for each in snapshot.validate() if each.severity != "info"] == []
    assert dataclasses.replace(snapshot, report=None).validate() == []
    tree = FoldTree(snapshot)
    assert len(View(tree).picture().boxes) <= 100
    if path.name == showcase.TOUR.name:
        assert len(snapshot.graph) > 1000 and any(fold.repeats and len(fold.items) == 32 for fold in tree.folds)
    if path in KEPT and not path.name.startswith(("cupy", "cudnn")):
        assert any(node.get("operator") for node in snapshot.nodes)


def test_the_tour_and_the_readme_show_the_best_llama_that_there_is():
    shown, best = cgi.load(showcase.TOUR), cgi.load(showcase.best_llama())
    # Only the words: positions depend on the version of Graphviz.
    words = [re.findall(">([^<]+)</text>", svg) for svg in (showcase.PICTURE.read_text(), shown.to_svg())]
    is_current = write_snapshot(shown) == write_snapshot(best) and words[0] == words[1]
    assert is_current, "run `python -m support.showcase` in tests/"
