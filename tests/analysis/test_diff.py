import json
import struct

import pytest
from cuda.bindings import driver as cuda
from hypothesis import given, settings
from hypothesis import strategies as st

import cudagraph_inspector as cgi
from cudagraph_inspector.driver.walk import GraphWalk
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from cudagraph_inspector.frontends.cli import main
from cudagraph_inspector.model.buffers import INPUT, Buffer
from cudagraph_inspector.model.formats.dump import read_dump
from cudagraph_inspector.model.formats.snapshot_json import read_snapshot, write_snapshot
from cudagraph_inspector.model.nodes import Argument, Use, new_node
from cudagraph_inspector.model.snapshot import build_graph
from support import recordings
from support.graphs import chain, kernel, snapshot_of
from support.plans import kernel_params


def captured(nb, body):
    return nb.capture(body).snapshot


def test_changes_are_in_the_users_terms(nb):
    nb.run("x_new = Array(256)")
    diff = cgi.diff(
        captured(nb, "y.zero()\ntoy.scale(x, 0.1, out=y)"), nb.capture("y.zero()\ntoy.scale(x_new, 0.01, out=y)")
    )
    assert diff.lines() == [
        "~ node 1 (scale), line 3, argument `x`: `x` → `x_new`",
        "~ node 1 (scale), line 3, argument `factor`: 0.1 → 0.01",
    ]
    assert (diff.update_result, diff.shape_changed, diff.added, diff.removed) == ("SUCCESS", False, [], [])


def test_one_insertion_among_like_kernels_inside_a_child_graph_is_one_insertion(nb):
    cell = "x.zero()\ndriver.add_child(cgi.stream(), lambda s: [y.fill(value, s) for value in {}])\nx.zero()"
    before, after = captured(nb, cell.format("range(9)")), captured(nb, cell.format("[0, 1, 2, 3, 99, 4, 5, 6, 7, 8]"))
    assert (
        cgi.diff(before, after).lines() == ["+ node 6 (fill), line 3"]
        and cgi.diff(before, after).update_result == "TOPOLOGY_CHANGED"
    )
    assert cgi.diff(after, before).lines() == ["- node 6 (fill), line 3"]


def test_swapped_addresses_and_reordered_branches_are_no_change_of_shape(nb):
    assert not cgi.diff(captured(nb, "x.zero()\ny.zero()"), captured(nb, "y.zero()\nx.zero()")).shape_changed
    one = snapshot_of(list(map(kernel, "sabcde")), [(0, 1), (1, 2), (0, 3), (3, 4), (2, 5), (4, 5)])
    other = snapshot_of(list(map(kernel, "scdabe")), [(0, 1), (1, 2), (0, 3), (3, 4), (2, 5), (4, 5)])
    assert cgi.diff(one, other).summary() == "no change"
    rewired = snapshot_of(list(map(kernel, "sabcde")), [(0, 1), (1, 2), (2, 3), (3, 4), (2, 5), (4, 5)])
    assert (cgi.diff(one, rewired).removed_edges, cgi.diff(one, rewired).added_edges) == ([(0, 3)], [(2, 3)])


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from("abc"), max_size=60),
    st.lists(st.tuples(st.integers(0, 60), st.sampled_from("abcx")), max_size=4),
)
def test_insertions_show_as_just_that_many_and_the_overlay_has_both_graphs(names, insertions):
    longer = list(names)
    for position, name in insertions:
        longer.insert(position, name)
    forward, backward = cgi.diff(chain(names), chain(longer)), cgi.diff(chain(longer), chain(names))
    assert (
        len(forward.lines()) == len(forward.added) == len(backward.lines()) == len(backward.removed) == len(insertions)
    )
    assert (
        [node["name"] for node in forward.snapshot.nodes]
        == [node["name"] for node in backward.snapshot.nodes]
        == longer
    )
    assert read_snapshot(write_snapshot(backward.snapshot)).nodes == backward.snapshot.nodes


def test_the_picture_shows_the_changes_and_folds_the_rest():
    names = [f"k{n % 41}" for n in range(5000)]
    svg = cgi.diff(chain(names), chain([*names[:900], "new", *names[900:3000], *names[3001:]])).to_svg()
    assert (svg.count('"node added'), svg.count('"node removed')) == (1, 1) and svg.count('class="node ') < 20


def verdicts(read):
    for group in ("named", "random"):
        for pair in recordings.recorded("exec_update")[group]:
            expected = pair["result"].removeprefix("CU_GRAPH_EXEC_UPDATE_").removeprefix("ERROR_")
            yield pair["name"], expected, cgi.diff(read(pair, "before"), read(pair, "after"))


@pytest.mark.emulator
def test_the_gpus_248_verdicts_are_predicted_from_saved_snapshots():
    def read(pair, side):
        return read_snapshot(write_snapshot(cgi.Snapshot(GraphWalk(cgi.emulator.rebuild(pair[side])).graph)))

    results = [(expected, diff.update_result) for _, expected, diff in verdicts(read)]
    assert all((expected == "SUCCESS") == (predicted == "SUCCESS") for expected, predicted in results)
    assert (len(results), sum(expected == predicted for expected, predicted in results)) == (248, 246)


def test_from_dumps_only_an_edge_type_is_missed_and_that_is_said():
    results = list(verdicts(lambda pair, side: read_dump(pair[f"{side}_dot"])))
    ((name, diff),) = [
        (name, diff) for name, real, diff in results if (real == "SUCCESS") != (diff.update_result == "SUCCESS")
    ]
    assert name == "edge becomes programmatic" and "does not show edge types" in repr(diff)
    assert sum(real == diff.update_result for _, real, diff in results) >= 0.98 * len(results)


@st.composite
def graph_and_edit(draw):
    def node(index):
        sources = st.lists(st.integers(0, index - 1), unique=True, max_size=3) if index else st.just([])
        return draw(st.sampled_from(["kernel", "kernel", "memset", "rows"])), draw(sources)

    before = [node(index) for index in range(draw(st.integers(1, 7)))]
    after, index = list(before), draw(st.integers(0, len(before)))
    edit = draw(st.sampled_from(["replace", "shuffle", "kind"])) if index < len(before) else "append"
    kind, sources = node(index) if edit in ("replace", "append") else before[index]
    kind = node(0)[0] if edit == "kind" else kind
    after[index : index + 1] = [(kind, draw(st.permutations(sources)) if edit == "shuffle" else sources)]
    return before, after


def built(description, array):
    graph, nodes = check(cuda.cuGraphCreate(0)), []
    for kind, sources in description:
        after = ([nodes[source] for source in sources] or None, len(sources))
        if kind == "kernel":
            nodes.append(
                check(cuda.cuGraphAddKernelNode(graph, *after, kernel_params(toy._module(), "fill", array, 1.0)))
            )
        else:
            fill = cuda.CUDA_MEMSET_NODE_PARAMS()
            fill.dst, fill.elementSize, fill.width, fill.pitch, fill.height = (
                array.address,
                4,
                4,
                32,
                1 + (kind == "rows"),
            )
            nodes.append(check(cuda.cuGraphAddMemsetNode(graph, *after, fill, check(cuda.cuCtxGetCurrent()))))
    return graph


@settings(max_examples=120)
@given(graph_and_edit())
def test_the_prediction_is_the_devices_verdict(descriptions):
    array = Array(64)
    handles = [built(each, array) for each in descriptions]
    with cgi.adopt(handles[0]) as graph:
        result = graph.update(handles[1])
    assert result.ok == (result.diff.update_result == "SUCCESS")
    for handle in handles:
        check(cuda.cuGraphDestroy(handle))


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        ("cudnn_matmul.verbose", "cudnn_matmul_updated.verbose", 0),
        ("torch_mlp.plain", "torch_mlp.verbose", 0),
        ("torch_mlp.verbose", "torch_streams.verbose", 1),
        ("torch_mlp.verbose", "missing", 2),
    ],
)
def test_the_commands_exit_status(a, b, status):
    assert main(["diff", *(str(recordings.FOLDER / f"{name}.dot.gz") for name in (a, b))]) == status


def test_a_launch_size_fails_the_command_and_a_value_does_not(nb, tmp_path, capsys):
    nb.run("big = Array(1024)")
    for name, cell in {"a": "x.fill(1.0)", "value": "y.fill(2.0)", "size": "big.fill(1.0)"}.items():
        nb.capture(cell).save(tmp_path / f"{name}.json")
    assert (
        main(["diff", str(tmp_path / "a.json"), str(tmp_path / "value.json"), "-o", str(tmp_path / "diff.html")]) == 0
    )
    assert "argument `value`: 1.0 → 2.0" in capsys.readouterr().out and (tmp_path / "diff.html").exists()
    assert main(["diff", str(tmp_path / "a.json"), str(tmp_path / "size.json"), "--format", "json"]) == 1
    assert json.loads(capsys.readouterr().out)["changed"][0]["fields"][0] == {
        "field": "grid",
        "before": "1",
        "after": "4",
        "about": "size",
    }


def test_known_operands_tell_a_change_from_padding():
    def multiplying(factor, padding, **known):
        arguments = (Argument(0, struct.pack("<4i", 256, padding, 0, 0)), Argument(16, struct.pack("<f", factor)))
        return snapshot_of([kernel("mul", library="PyTorch", args=arguments, **known)], [])

    def watched(factor, padding):
        snapshot = multiplying(factor, padding, operator="aten.mul", operands={"other": repr(factor)})
        return read_snapshot(write_snapshot(snapshot))

    assert cgi.diff(watched(0.5, 1), watched(0.5, 2)).lines() == []
    assert cgi.diff(watched(0.5, 1), watched(0.25, 2)).lines() == ["~ node 0 (mul), operand `other`: 0.5 → 0.25"]
    unwatched = cgi.diff(multiplying(0.5, 1), multiplying(0.25, 2))
    assert len(unwatched.lines()) == 2 and any("may be padding" in note for note in unwatched.notes)


@pytest.mark.parametrize(
    ("before", "after", "changes"), [("x y x", "x y y", 0), ("x y 0", "y x 0", 1), ("x y x", "x z x", 1)]
)
def test_a_stale_pointer_in_an_operators_struct_is_no_change_but_a_swap_is(before, after, changes):
    addresses = {"0": 0, **{name: (0x7F00 << 32) + (index << 12) for index, name in enumerate("xyz")}}
    buffers = [Buffer(name, addresses[name], 64, INPUT) for name in "xyz"]

    def snapshot(words):
        struct = b"".join(addresses[word].to_bytes(8, "little") for word in words.split())
        uses = tuple(Use("xyz".index(word), addresses[word], argument=0) for word in words.split() if word != "0")
        node = new_node("kernel", "sub", args=(Argument(0, struct),), uses=uses, operator="aten.sub", operands={})
        return cgi.Snapshot(build_graph([node], []), buffers=buffers)

    assert len(cgi.diff(snapshot(before), snapshot(after)).changed) == changes
