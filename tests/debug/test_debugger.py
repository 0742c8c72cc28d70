import json
import random
import subprocess

import numpy as np
import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.analysis.critical_path import schedule
from cudagraph_inspector.debug import saved_state
from cudagraph_inspector.debug.timing import match_records
from cudagraph_inspector.frontends.api.graph import finish
from cudagraph_inspector.graphs import numbers
from cudagraph_inspector.integrations.cupti import Record
from cudagraph_inspector.integrations.values import Array
from cudagraph_inspector.model.nodes import new_node
from support import recordings, settings
from support.graphs import kernel, snapshot_of
from support.notebook import problems, run_python

BRANCHES = """
toy.wait(side, cgi.stream())
toy.add(x, x, out=x, stream=side)
driver.add_child(cgi.stream(), lambda s: (y.fill(3.0, s), toy.add(y, y, y, s)))
toy.wait(cgi.stream(), side)
toy.add(x, y, out=y)
"""
ALLOCATING = """
t = check(cuda.cuMemAllocAsync(1024, cgi.stream()))
toy.launch("scale", t, x, 5.0, 256)
check(cuda.cuMemcpyDtoDAsync(y.address, t, 1024, cgi.stream()))
check(cuda.cuMemFreeAsync(t, cgi.stream()))
"""


@pytest.mark.parametrize("cell", ["toy.add(x, y, out=y)\nz = toy.scale(y, 2.0)", ALLOCATING])
def test_a_right_graph_verifies_and_nothing_changes(nb, cell):
    graph = nb.capture(cell)
    names = {name: nb.shell.user_ns.get(name) for name in "xyzt"}
    result = graph.verify()
    assert result.ok and result.differences == [] and "y" in result.compared
    assert all(nb.shell.user_ns.get(name) is value for name, value in names.items())
    assert (nb.value("x"), nb.value("y"), graph.replays) == (1, 0, 0)


@pytest.mark.parametrize(
    ("cell", "after", "first", "rule"),
    [
        ("x = toy.scale(x, 2.0)", "", ("x", 2, 256, 2), "not-replayed"),
        ("toy.scale(x, 2.0, out=y)\nx, y = y, x", "", ("x", 2, 256, 2), "not-replayed"),
        ("toy.scale(x, rate, out=y)", "rate = 0.75", ("y", 1, 256, 0.25), "frozen-value"),
        ("y.copy_(x)", "x = Array(256, 4.0)", ("y", 1, 256, 3), "rebound-variable"),
    ],
)
def test_the_first_difference_comes_with_its_likely_cause(nb, cell, after, first, rule):
    nb.run("rate = 0.5")
    graph = nb.capture(cell)
    nb.run(after)
    result = graph.verify()
    assert (result.ok, result.differences[0], result.finding.rule) == (False, first, rule)
    assert graph.verify(atol=100).ok and f"`{first[0]}` differs after run {first[1]}" in repr(result)


def test_random_numbers_start_alike_and_code_that_differs_from_itself_is_told_apart(nb):
    nb.run("import random, time; rng = np.random.default_rng(0)")
    seeded = nb.capture("y.fill(random.random() + np.random.rand() + rng.random())")
    before = random.getstate(), nb["rng"].bit_generator.state
    assert seeded.verify().unstable == [] and (random.getstate(), nb["rng"].bit_generator.state) == before
    result = nb.capture("y.fill(time.perf_counter_ns() % 99991)").verify()
    assert (result.ok, result.differences, result.unstable[0].name) == (False, [], "y")


@pytest.mark.parametrize(
    ("failure", "raised"), [("1 / 0", cgi.InspectorError), ("raise KeyboardInterrupt", KeyboardInterrupt)]
)
def test_python_state_is_put_back_after_an_error_or_interrupt(nb, failure, raised):
    nb.run("import types; n, log, box = 0, [], types.SimpleNamespace(steps=0)")
    graph = nb.capture(
        f"toy.add(x, y, out=y)\nn += 1; log.append(n); box.steps += 1\nif n == 3:\n    fresh = 1\n    {failure}"
    )
    with pytest.raises(raised):
        graph.verify()
    assert (nb["n"], nb["log"], nb["box"].steps, nb.value("y")) == (1, [1], 1, 0) and "fresh" not in nb.shell.user_ns


def test_copies_that_would_not_fit_are_refused_before_anything_runs(nb, monkeypatch):
    graph = nb.capture("y.copy_(x)\nprint('ran')")
    monkeypatch.setattr(saved_state, "available_bytes", lambda: 2000)
    assert isinstance(nb.attempt("g.verify()"), cgi.InspectorError) and not graph.replays
    assert "of host memory" in nb.printed and "ran\n" not in nb.printed


def test_every_node_runs_once_in_order_and_a_replay_runs_them_all(nb):
    graph = nb.capture(BRANCHES)
    assert graph.step() == ([0], 1) and (graph.read("x")[0], graph.read("y")[0]) == (2, 0)
    assert graph.run_to(2) == ([0, 1, 2], 3) and graph.read("y")[0] == 3
    with pytest.raises(cgi.InspectorError, match="already run"):
        graph.run_to(0)
    assert graph.step(99) == ([0, 1, 2, 3, 4], None) and nb.value("y") == 8
    assert graph.step().done == [0]
    graph.replay()
    assert (nb.value("x"), nb.value("y"), graph.position) == (8, 14, None)


def test_allocations_are_stepped_through_and_conditionals_get_a_sentence(nb):
    graph = nb.capture(ALLOCATING)
    graph.run_to(1)
    with pytest.raises(cgi.InspectorError, match="dtype="):
        graph.read("t")
    assert graph.read("t", dtype="float32").tolist() == [5] * 256
    graph.step(2)
    assert nb.value("y") == 5 and graph.find_nan() is None and len(graph.profile(2).node_us) == 4
    graph = nb.capture("driver.add_if(cgi.stream(), True, y.zero)")
    for tool in (graph.step, graph.find_nan):
        with pytest.raises(cgi.InspectorError, match=r"node 0 \(if, line 2\): CUDA does not tell its condition"):
            tool()


def test_every_tool_checks_before_it_launches(nb):
    graph = nb.capture("y.copy_(x)", "--no-retain")
    nb.run("del x")
    for tool in (graph.verify, graph.step, graph.find_nan, graph.profile):
        with pytest.raises(cgi.ReplayError, match="freed-buffer"):
            tool()
    with pytest.raises(cgi.InspectorError, match="freed"):
        graph.read("x")
    with pytest.raises(cgi.InspectorError, match="It has `x` and `y`"):
        graph.read("why")


def test_a_step_that_faults_names_its_node():
    assert run_python("""
        graph = cgi.capture(lambda: (x.zero(), toy.launch("fill", driver.WILD_ADDRESS, 1.0, 256)))
        try:
            graph.find_nan()
        except cgi.ReplayError as error:
            print(error.code, error.node)
    """).split() == ["700", "1"]


def test_an_adopted_graph_has_all_but_verify(nb):
    nb.run("g = cgi.adopt(driver.raw_capture(lambda s: (y.fill(1.0, s), toy.scale(y, float('inf'), y, s))))")
    graph = nb["g"]
    assert (
        graph.find_nan() == 1
        and graph.profile(2).speedup is None
        and graph.step().next == 1
        and graph.read("y")[0] == 1
    )
    with pytest.raises(cgi.InspectorError, match="no cell"):
        graph.verify()


@pytest.mark.parametrize("replays", [0, 1])
@pytest.mark.parametrize(
    ("cell", "node"),
    [
        ("toy.relu(x, y)\ntoy.scale(y, float('inf'), y)\ny.zero()", 1),
        ("x.fill(0.0)\ntoy.scale(x, float('inf'), y)\nz = toy.relu(y)", 1),
        ("z = toy.scale(x, float('inf'))", 0),
        ("toy.add(x, mask, y)\nz = toy.relu(y)", None),
        ("toy.add(x, mask, y)\ntoy.scale(y, 0.0, y)", 1),
    ],
)
def test_the_first_new_nan_is_found_though_it_is_overwritten_or_was_left_by_a_replay(nb, cell, node, replays):
    nb.run("mask = Array(256, -np.inf)")
    graph = nb.capture(cell, f"--replay {replays}")
    before = [nb[name].numpy().tobytes() for name in "xy"]
    assert graph.find_nan() == node and [nb[name].numpy().tobytes() for name in "xy"] == before


def test_strided_and_bfloat16_values_and_their_summary():
    data = np.arange(12, dtype=np.float32).tobytes()
    assert numbers.as_numbers(Array(0, 48, "float32", (2, 2), strides=(-24, 8)), data).tolist() == [[6, 8], [0, 2]]
    assert numbers.as_numbers(Array(0, 4, "bfloat16", (2,)), bytes([0x80, 0x3F, 0x00, 0xC0])).tolist() == [1, -2]
    summary = numbers.summarize([np.array([1, np.nan, 3]), np.array([np.inf, 8.0])])
    assert [summary[key] for key in ("min", "max", "mean", "nan", "inf")] == ["1", "8", "4", 1, 1]
    assert sum(summary["histogram"]) == 3 and numbers.summarize([np.array([np.nan])])["histogram"] == []


def test_a_profile_times_every_node_and_exports_a_trace(nb, tmp_path):
    graph = nb.capture(BRANCHES)
    profile = graph.profile(3)
    assert set(profile.node_us) == set(graph.graph) and profile.node_us[1] == 0 < profile.node_us[2]
    assert profile.critical_path in ([0, 4], [1, 2, 3, 4]) and nb.capture("x.zero()").profile(2).speedup > 0
    graph = nb.capture(BRANCHES)
    assert {line: count for line, count, _ in profile.by("line")} == {3: 1, 4: 3, 6: 1}
    assert ("mean nothing" in repr(profile)) != settings.on_gpu and (nb.value("x"), problems(graph)) == (1, [])
    profile.save(tmp_path / "trace.json")
    events = [each for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if each["ph"] == "X"]
    assert {each["args"]["node"]: each["dur"] for each in events} == profile.node_us


def test_the_critical_path_goes_through_the_slower_branch_and_into_child_graphs():
    nodes = [
        kernel("a"),
        new_node("child_graph"),
        kernel("b", parent=1),
        kernel("c", parent=1),
        kernel("d"),
        kernel("e"),
    ]
    snapshot = snapshot_of(nodes, [(0, 1), (0, 4), (1, 5), (4, 5)])
    assert schedule(snapshot, dict(enumerate([1, 0, 2, 5, 4, 1]))) == (
        {0: 0, 1: 1, 2: 1, 3: 1, 4: 1, 5: 6},
        [0, 1, 3, 5],
    )
    assert schedule(snapshot, dict(enumerate([1, 0, 2, 5, 9, 1]))).critical_path == [0, 4, 5]


def test_cupti_records_find_their_nodes_by_launch_size():
    snapshot = snapshot_of([kernel("a"), kernel("b", grid=(2, 1, 1)), new_node("memset"), new_node("empty")], [])
    sizes = [((2, 1, 1), (32, 1, 1)), ((1, 1, 1), (32, 1, 1)), (None, None)]
    records = [Record(7, start, 10.0 + start, "kernel", *size) for start, size in enumerate(sizes)]
    assert match_records(snapshot, records) == {1: 10, 0: 11, 2: 12} and match_records(snapshot, records[:2]) is None


def test_node_ids_tell_two_runs_of_one_kernel_on_parallel_branches_apart():
    snapshot, sizes = snapshot_of([kernel("a"), kernel("a")], []), ((1, 1, 1), (32, 1, 1))
    records = [Record(7, start, 10.0 + start, "kernel", *sizes, "a", 5 << 32 | 1 - start) for start in range(2)]
    assert match_records(snapshot, records) == match_records(snapshot, records, [None, None]) == {1: 10, 0: 11}
    assert match_records(snapshot, records, [3 << 32 | 1, 3 << 32]) == {0: 10, 1: 11}
    assert match_records(snapshot, [record._replace(node_id=0) for record in records]) == {0: 10, 1: 11}


@pytest.mark.emulator
@pytest.mark.parametrize("demangled", [True, False])
def test_cupti_records_of_like_kernels_on_parallel_branches_are_told_apart_by_name(demangled):
    snapshot = cgi.Snapshot(recordings.walked("torch_streams"))
    records = []
    for number, node in reversed(list(enumerate(snapshot.nodes))):
        name = node["symbol"] or "Memcpy DtoH (Device -> Pinned)"
        # torch.profiler uses this demangler, which is not the inspector's.
        name = subprocess.check_output(["c++filt", name], text=True).strip() if demangled else name
        records.append(Record(1, -number, number, node["kind"], node["grid"], node["block"], name))
    times = match_records(snapshot, records)
    assert [node["symbol"] for node in snapshot.nodes] == [snapshot.nodes[times[n]]["symbol"] for n in snapshot.graph]


@pytest.mark.libraries
def test_first_nan_names_an_input_that_held_one_already(nb, torch):
    nb.run("x[3] = torch.nan")
    graph = nb.capture("y = x * 2")
    assert "A NaN was already in `x`" in finish(graph.debugger.find_nan()).message
