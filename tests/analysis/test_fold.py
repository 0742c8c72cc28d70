import itertools
import random
import xml.etree.ElementTree as ElementTree

import networkx as nx
import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.analysis.fold import Fold, descend, nodes_in
from cudagraph_inspector.analysis.fold_tree import FoldTree
from cudagraph_inspector.analysis.view import ALL, View
from cudagraph_inspector.model.findings import Finding, Report
from cudagraph_inspector.render import labels
from cudagraph_inspector.render.explorer import Explorer
from support.graphs import chain, kernel, snapshot_of
from support.recordings import FOLDER, saved_llama


def titles(snapshot):
    tree = FoldTree(snapshot)
    return [labels.fold_title(snapshot, each) for each in descend(tree.root) if isinstance(each, Fold) and each.repeats]


def test_the_recorded_llamas_show_their_layers_once():
    forward, training = (cgi.load(FOLDER / f"llama_{name}.verbose.dot.gz") for name in ("32_layers", "80_layers_train"))
    assert (
        titles(forward) == ["×32 attention, gemm, silu, copy, …"]
        and forward.to_svg().count("attention (cuDNN)</text>") == 1
    )
    assert [each.partition(",")[0] for each in titles(training)[:2]] == ["×80 attention", "×80 attention backward"]


def test_nested_repeats_and_parallel_branches():
    assert titles(chain((["a"] + ["b", "c"] * 20 + ["d"]) * 6))[:2] == ["×6 a, b, c, d", "×20 b, c"]
    # Made a stage at a time, as by a loop over streams inside a loop over stages.
    names = ["start", *["a"] * 30, *["b"] * 30, "end"]
    edges = [edge for n in range(1, 31) for edge in ((0, n), (n, n + 30), (n + 30, 61))]
    assert titles(snapshot_of(list(map(kernel, names)), edges)) == ["×30 in parallel: a, b"]


def test_launch_sizes_tell_blocks_apart():
    snapshot = chain(["same"] * 60)
    for number, node in enumerate(snapshot.nodes):
        node["grid"] = (1 + number % 3, 1, 1)
    assert titles(snapshot) == ["×20 same"]


def test_what_never_repeats_is_cut_into_ranges_and_old_folds_make_room():
    view = View(FoldTree(chain(range(20_000))))
    assert len(view.picture().boxes) <= 25
    for node in random.Random(0).sample(range(20_000), 30):
        view.reveal(node)
    picture = view.picture()
    assert 400 < len(picture.boxes) <= 500 and picture.boxes[picture.box_of[node]].item == node


def test_a_long_repeat_never_shows_all_its_repetitions():
    view = View(tree := FoldTree(chain(["k"] * 3000)))
    view.open(tree.root.items[0], ALL)
    assert len(view.picture().boxes) == 1


def test_a_fold_carries_the_worst_finding_inside_it():
    findings = [Finding("rule", severity, "", "", (node,)) for severity, node in (("warning", 3), ("error", 150))]
    svg = ElementTree.fromstring(chain(["k"] * 200, report=Report(findings)).to_svg())
    assert [each.get("class") for each in svg if each.get("data-id")] == ["node fold error"]


@pytest.mark.parametrize(
    ("text", "matches", "first"),
    [
        ("attention (", "1 of 32", 37),
        ("#700", "1 of 1", 700),
        ("line 4", "1 of 1", 1334),
        ("ids", "1 of 1", 0),
        ("nvjet", None, 21),
    ],
)
def test_search_opens_the_folds_that_hide_a_match(text, matches, first):
    explorer = Explorer(cgi.load(saved_llama()), Report())
    explorer.handle({"do": "search", "text": text})
    assert explorer.selected == f"n{first}" and f'data-id="n{first}"' in explorer.drawing()
    assert matches in (None, explorer.spotlight()["matches"])


def test_searching_again_goes_to_the_next_match_and_a_miss_says_so():
    explorer = Explorer(cgi.load(saved_llama()), Report())
    for _ in range(3):
        explorer.handle({"do": "search", "text": "attention ("})
    assert explorer.selected == "n119" and "showing layers[2]" in explorer.drawing()
    explorer.handle({"do": "search", "text": "no such kernel"})
    assert explorer.spotlight()["matches"] == "0 found"


def test_two_branches_are_not_drawn_as_one_chain():
    nodes = list(map(kernel, ["fork", *["k"] * 50, "join"]))
    twin = [(0, 1), (0, 26), (25, 51), (50, 51), *((n, n + 1) for n in range(1, 50) if n != 25)]
    assert titles(snapshot_of(nodes, twin))[0] == "×2 in parallel: k"
    assert titles(chain(["fork", *["k"] * 50, "join"])) == ["×50 k"]


@pytest.mark.parametrize("seed", range(30))
def test_repetitions_follow_each_other_and_branches_do_not(seed):
    chance, count = random.Random(seed), 120
    edges = {(n - 1 if chance.random() < 0.9 else chance.randrange(n), n) for n in range(1, count)}
    snapshot = snapshot_of([kernel("ab"[n % (1 + seed % 2)]) for n in range(count)], sorted(edges))
    folds = [each for each in descend(FoldTree(snapshot).root) if isinstance(each, Fold) and each.repeats]
    for fold in folds:
        for one, other in itertools.pairwise(map(nodes_in, fold.items)):
            assert any(nx.has_path(snapshot.graph, a, b) for a in one for b in other) == (fold.kind == "repeat")
    assert folds


def test_search_takes_a_demangled_name_and_keeps_its_place():
    explorer = Explorer(cgi.load(saved_llama()), Report())
    search = {"do": "search", "text": "at::native::vectorized_elementwise_kernel<4,at::native::"}
    for request in (search, search, {"do": "select", "id": "n21"}, search):
        explorer.handle(request)
    assert explorer.spotlight()["matches"].startswith("3 of ")
