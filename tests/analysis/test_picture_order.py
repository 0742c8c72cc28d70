"""No picture implies an order that its graph lacks, and none hides one. networkx is the judge."""

import itertools
import random
import xml.etree.ElementTree as ElementTree

import networkx as nx
import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.analysis.fold import Fold, descend, marks_in, nodes_in
from cudagraph_inspector.analysis.fold_tree import FoldTree
from cudagraph_inspector.analysis.view import ALL, View
from cudagraph_inspector.model.nodes import new_node
from cudagraph_inspector.render import labels
from cudagraph_inspector.render.html import page_data
from support.graphs import kernel, snapshot_of, tree_of_sums


class Maker:
    """Graphs as programs make them: loops, streams that fork, join and wait for each other, child graphs, memory."""

    def __init__(self, seed):
        self.chance, self.nodes, self.edges = random.Random(seed), [], set()
        self.most = self.chance.choice([12, 40, 120, 300])
        self.has_code, self.line = self.chance.random() < 0.5, 2
        after = []
        while len(self.nodes) < self.most / 2:
            after, self.line = self.make(self.program(0), after, None, "model"), self.line + 1
        for _ in range(self.chance.choice([0, 0, 1, 3, 30])):
            source, target = sorted(self.chance.sample(range(len(self.nodes)), 2))
            if self.nodes[source]["parent"] == self.nodes[target]["parent"]:
                self.edges.add((source, target))

    def program(self, depth):
        forms = ["loop", "loop", "like branches", "branches", "side stream", "child", "memory", "dead end"]
        if depth > 2 or (depth and self.chance.random() < 0.5):
            return self.chance.choice("abcd")
        parts = [self.program(depth + 1) for _ in range(self.chance.randint(1, 3))]
        return self.chance.choice(forms), self.chance.randint(1, 6), parts

    def add(self, node, after, parent, module):
        code = {"line": self.line, "module": module, "operator": "op"} if self.has_code else {}
        self.nodes.append(node | {"parent": parent, **code})
        self.edges |= {(source, len(self.nodes) - 1) for source in after}
        return [len(self.nodes) - 1]

    def make(self, program, after, parent, module):
        """Returns the nodes that the next one follows."""
        if isinstance(program, str) or len(self.nodes) > self.most:
            return self.add(kernel(str(program)[0]), after, parent, module)
        form, times, parts = program

        def run(frontier, index=0, parent=parent):
            for part in parts:
                frontier = self.make(part, frontier, parent, f"{module}.layers[{index}]")
            return frontier

        if form == "child":
            holder = self.add(new_node("child_graph"), after, parent, module)
            run([], parent=holder[0])
            return holder
        if form == "like branches":
            return [end for index in range(times) for end in run(after, index)]
        if form == "branches":
            return [end for part in parts for end in self.make(part, after, parent, module)]
        side = []
        for index in range(times):
            if form == "memory":
                made = self.add(new_node("mem_alloc"), after if times % 2 else [], parent, module)
                after = run(after + made, index)
                freed = self.add(new_node("mem_free"), after, parent, module)
                after = freed if times > 3 else after
            else:
                after = run(after, index)
            if form in ("side stream", "dead end"):
                side = self.add(kernel("AllReduce"), after + side * (form == "side stream"), parent, module)
        return after + side * (form == "side stream")

    def snapshot(self):
        """A graph that was built by hand may number its nodes in any order, with nested ones after their holder."""
        keys, is_shuffled = [], self.chance.random() < 0.2
        for number, node in enumerate(self.nodes):
            around = () if node["parent"] is None else keys[node["parent"]]
            keys.append((*around, self.chance.random() if is_shuffled else number))
        new = {old: at for at, old in enumerate(sorted(range(len(keys)), key=keys.__getitem__))}
        nodes = [self.nodes[old] | {"parent": new.get(self.nodes[old]["parent"])} for old in new]
        return snapshot_of(nodes, sorted((new[a], new[b]) for a, b in self.edges))


def as_drawn(picture):
    """The order that a reader takes from the boxes, marks and arrows, as a graph of the nodes in sight."""
    drawn = nx.DiGraph()
    for box, (item, _) in enumerate(picture.boxes):
        marks = picture.marks.get(item, []) if isinstance(item, int) else marks_in(item)
        tight = [mark for mark in marks if not mark.is_loose]
        if isinstance(item, Fold):
            for number in (*nodes_in(item), *(mark.node for mark in tight)):
                nx.add_path(drawn, [("in", box), number, ("out", box)])
            continue
        before, after = ([mark.node for mark in tight if mark.is_before == side] for side in (True, False))
        nx.add_path(drawn, [("in", box), *before, item, *after, ("out", box)])
        drawn.add_edges_from((m.node, item) if m.is_before else (item, m.node) for m in marks if m.is_loose)
    drawn.add_edges_from((("out", a), ("in", b)) for (a, b), kind in picture.links.items() if kind != "holds")
    return drawn


def assert_true(picture, snapshot, later):
    nodes, drawn = snapshot.nodes, as_drawn(picture)

    def is_outermost(number):
        """What a closed holder holds goes with it."""
        parent, item = nodes[number]["parent"], picture.boxes[picture.box_of[number]].item
        return isinstance(item, int) or picture.box_of.get(parent) != picture.box_of[number]

    in_sight = {each for each in drawn if isinstance(each, int) and is_outermost(each)}
    for number in in_sight:
        box = picture.box_of[number]
        others = (
            in_sight if isinstance(picture.boxes[box].item, int) else {n for n in in_sight if picture.box_of[n] != box}
        )
        assert nx.descendants(drawn, number) & others == later[number] & others, number
    for ends, frames in picture.on_frames.items():
        items = [
            picture.boxes[box].item if at is None else picture.frames[at].item
            for box, at in zip(ends, frames, strict=True)
        ]
        sources, targets = (
            [n for n in nodes_in(item) if nodes[n]["parent"] == nodes[nodes_in(item)[0]]["parent"]] for item in items
        )
        assert all(later[source].issuperset(targets) for source in sources)


@pytest.mark.parametrize("seeds", range(0, 160, 20))
def test_every_picture_shows_exactly_the_order_of_its_graph(seeds):
    for seed in range(seeds, seeds + 20):
        snapshot, chance = Maker(seed).snapshot(), random.Random(seed)
        later = {number: nx.descendants(snapshot.graph, number) for number in snapshot.graph}
        view = View(FoldTree(snapshot))
        folds = [each for each in descend(view.top) if isinstance(each, Fold)]

        def check(top_view=view, snapshot=snapshot, later=later):
            assert_true(picture := top_view.picture(), snapshot, later)
            return picture

        first = check()
        assert len(first.boxes) <= 100 and sorted([*first.box_of, *first.hidden_by]) == list(snapshot.graph), seed
        for node in chance.sample(list(snapshot.graph), 2):
            view.reveal(node)
            picture = check()
            assert picture.boxes[picture.box_of[node]].item == view.tree.structure.host_of.get(node, node)
            view.close(chance.choice(folds))
            check()
        view.close_everything()
        check()
        # As the exported page opens a fold.
        check(View(view.tree, chance.choice(folds)))
        view.opened = dict.fromkeys(folds, ALL)
        assert sorted(check().box_of) == list(snapshot.graph)
        for fold in (each for each in folds if each.kind in ("parallel", "fork")):
            for one, other in itertools.combinations(map(nodes_in, fold.items), 2):
                assert not any(later[number].intersection(other) for number in one), seed


@pytest.mark.parametrize("length", [4, 40])
def test_isomorphic_graphs_tell_the_same_story(length):
    stories = []
    for rank in (lambda at, node: at, lambda at, node: (node[0] == "mem_free", -at)):
        snapshot = tree_of_sums(length, rank)
        picture = View(FoldTree(snapshot)).picture()
        names = [
            labels.fold_title(snapshot, i) if isinstance(i, Fold) else snapshot.nodes[i]["name"]
            for i, _ in picture.boxes
        ]
        stories.append(
            (sorted(names), len(picture.links), sorted(labels.fold_title(snapshot, f) for f, _ in picture.frames))
        )
    assert stories[0] == stories[1]
    assert stories[0][0] == ["add"] * 36 + ["where"] * 4 if length == 4 else "×3 in parallel" in stories[0][2][0]


def test_a_wide_graph_keeps_its_names_whole_and_its_marks_can_be_chosen():
    snapshot = tree_of_sums(4, lambda at, node: at)
    for node in snapshot.nodes:
        node["name"] = node["name"].replace("add", "knl_add_x1_1000000_x2_1")
    picture = ElementTree.fromstring(snapshot.to_svg())
    marks = [each.get("data-id") for each in picture if each.get("class", "").startswith("mark")]
    assert int(picture.get("width")) < 1000 and int(picture.get("height")) < 700 and "…" not in snapshot.to_svg()
    assert sorted(marks) == sorted(f"n{n}" for n, node in enumerate(snapshot.nodes) if node["kind"] != "kernel")


def test_a_cycle_is_drawn_and_a_tangle_opens_a_part_at_a_time():
    ring = snapshot_of([kernel(f"k{n}") for n in range(3)], [(0, 1), (1, 2), (2, 0)])
    assert set(View(FoldTree(ring)).picture().links) == {(0, 1), (1, 2), (2, 0)}
    chance = random.Random(0)
    edges = {(max(0, n - chance.randint(1, 6)), n) for n in range(1, 200) for _ in "ab"}
    tangle = snapshot_of([kernel(f"k{n}") for n in range(200)], sorted(edges))
    assert "overlapping parts · showing 1 of" in tangle.to_svg() and len(page_data(tangle, None)["nodes"]) == 200
    assert cgi.diff(tangle, tangle).to_svg()
