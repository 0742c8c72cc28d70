"""Warp in cells and on the emulated device, and the debugger in conditional nodes."""

import contextlib

import numpy as np
import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.frontends.api.graph import finish
from support.notebook import problems, run_python

pytestmark = pytest.mark.libraries

LOOP = """
left.fill_(3)
def body():
    wp.launch(k.add, 4, [a, a, -2.0])
    wp.launch(k.root, 4, [a, b])
    wp.launch(k.count_down, 1, [left])
wp.capture_while(left, body)
wp.capture_if(left, on_true=lambda: a.fill_(7.0), on_false=lambda: a.fill_(9.0))
"""


@pytest.fixture
def wp(nb):
    """Adds the kernels `k`, and the arrays `a` (fives), `b` (zeros) and `left` (one integer)."""
    module = pytest.importorskip("warp")
    nb.run("import warp as wp\nfrom support import warp_kernels as k")
    nb.run("a, b, left = wp.full(4, 5.0), wp.zeros(4), wp.zeros(1, dtype=int)")
    return module


def test_a_cell_is_captured_with_its_names_and_verified(nb, wp):
    nb.run("state, spare = k.particles(4), k.particles(4)")
    graph = nb.capture("wp.launch(k.fall, 4, [state, spare, wp.vec3(0, 0, -2), 1.0])\nwp.launch(k.square, 4, [a, b])")
    assert [(node["name"], node["line"]) for node in graph.snapshot.nodes] == [("fall", 2), ("square", 3)]
    buffers = {each.name: (each.dtype, each.shape) for each in graph.snapshot.buffers}
    assert buffers["spare.positions"] == ("float32", (4, 3)) and nb.value("b") == 0
    assert graph.verify().ok and problems(graph) == [] and graph.replay().done
    assert nb.value("b") == 25 and graph.read("spare.positions")[0].tolist() == [0, 0, -2]
    nb.run("a = wp.ones(4)")
    assert "rebound-variable" in problems(graph)


def test_stepping_goes_round_a_loop_and_into_the_branch_that_is_taken(nb, wp):
    nb.run("a.fill_(10.0)")
    graph = nb.capture(LOOP)
    numbers = {(node["name"], node["parent"]): number for number, node in enumerate(graph.snapshot.nodes)}
    loop = numbers["while", None]
    add, (then, otherwise) = (
        numbers["add", loop],
        [n for (name, at), n in numbers.items() if name == "memtile_kernel" and at],
    )
    assert [(graph.run_to(add), graph.read("a")[0])[1] for _ in range(3)] == [8, 6, 4]
    with pytest.raises(cgi.InspectorError, match="was not reached"):
        graph.run_to(then)
    position = graph.step(100)
    assert position.next is None and position.done.count(loop) == 4 and position.done[-1] == otherwise
    assert (nb.value("a"), nb.value("b"), graph.replays) == (9, 2, 1)
    nb.run("a.fill_(10.0); b.zero_()")
    assert graph.replay().done and (nb.value("a"), nb.value("b")) == (9, 2) and graph.verify().ok
    assert graph.profile(2).node_us[then] == 0


@pytest.mark.parametrize("is_watched", [False, True])
def test_first_nan_names_the_pass_of_the_loop_in_warps_own_graph(nb, wp, is_watched):
    with cgi.watch() if is_watched else contextlib.nullcontext():
        nb.run("with wp.ScopedCapture() as capture:" + LOOP.replace("\n", "\n    ") + "pass")
        nb.run("wp.capture_launch(capture.graph); a.fill_(5.0); b.zero_()\n%cudagraph capture.graph")
        graph = nb.run("cgi.adopt(capture.graph)")
        search = finish(graph.debugger.find_nan())
        assert graph.snapshot.nodes[search.node]["name"] == "root" and "`b`, in pass 3 of its loop" in search.message
        assert nb.value("a") == 5 and graph.replay().done and nb.value("a") == 9


def test_stepping_follows_torchs_branches_and_loops(nb, torch):
    nodes = pytest.importorskip("torch._higher_order_ops.cudagraph_conditional_nodes")
    if not hasattr(nodes, "while_loop_node"):
        pytest.skip("this torch has no while node")
    nb.shell.user_ns["nodes"] = nodes
    graph = nb.capture("""
        (z,) = nodes.while_loop_node(lambda t: t.sum() < 1000, lambda t: (t * 2,), (x,), ())
        (out,) = nodes.if_else_node(z[0] > 4, lambda t: (t + 1,), lambda t: ((-t).log(),), (z,))
        """)
    assert graph.snapshot.nodes[graph.find_nan()]["name"] == "log"
    nb.run("x.fill_(3)")
    assert graph.find_nan() is None and graph.step(1000).next is None and graph.read("out")[0] == 7


def test_a_watch_verifies_a_captured_block(nb, wp):
    with cgi.watch(verify=True) as watch:
        nb.run(
            "with wp.ScopedCapture() as capture:\n    wp.launch(k.square, 4, [a, b])\nwp.capture_launch(capture.graph)"
        )
        assert watch.summary().compared == 1 and not watch.findings and nb.value("b") == 25


def test_warps_own_utilities_compute(nb, wp):
    k, grid = nb["k"], wp.array(np.arange(6.0).reshape(2, 3), dtype=float)
    grid[:, 1].fill_(9.0)
    wp.utils.array_scan(nb["a"], nb["b"])
    assert grid[:, 1:].numpy().tolist() == [[9, 2], [9, 5]] and wp.utils.array_sum(nb["b"]) == 50
    keys, values = wp.array([3, 1, 2, 0, 0, 0], dtype=int), wp.array([0, 1, 2, 0, 0, 0], dtype=int)
    wp.utils.radix_sort_pairs(keys, values, 3)
    wp.launch(k.block_sum, 512, [wp.ones(512), total := wp.zeros(1)])
    assert values.numpy()[:3].tolist() == [1, 2, 0] and total.numpy()[0] == 512


@pytest.mark.emulator
def test_what_the_emulated_device_cannot_do_is_said_and_a_stray_write_is_a_fault():
    pytest.importorskip("warp")
    run_python("""
        import pytest, warp as wp
        from support import warp_kernels as k
        with pytest.raises(cgi.InspectorError, match="emulated device lacks Warp's wp_volume"):
            wp.Volume.allocate([0, 0, 0], [7, 7, 7], 1.0)
        state, height = k.particles(1), wp.ones(1)
        systems = wp.array([state], dtype=k.Particles)
        with cgi.capture(lambda: wp.launch(k.first_height, 1, [systems, height])) as graph:
            assert graph.validate().omissions
        addresses, left = wp.array([height.ptr], dtype=wp.uint64), wp.ones(1, dtype=int)
        with cgi.capture(lambda: wp.launch(k.follow, 1, [addresses, height])) as graph:
            assert graph.verify().uncomputed
        with cgi.watch() as watch:
            with wp.ScopedCapture() as capture:
                wp.capture_while(left, lambda: wp.launch(k.count_down_in_cuda, 1, [left]))
            wp.capture_launch(capture.graph)
            wp.synchronize()
            assert [each.kind for each in watch.findings.omissions] == ["uncomputed-kernel"]
            with pytest.raises(cgi.InspectorError, match="may never end"):
                watch.graphs[0].find_nan()
        wp.launch(k.write_at, 1, [height, 2**29])
        with pytest.raises(RuntimeError, match="700"):
            wp.synchronize()
        """)


def test_warp_joins_no_stream_of_a_cell_that_does_not_use_it(nb, wp):
    assert nb.fail_capture("toy.wait(side, cgi.stream()); x.zero(side)").findings[0].rule == "unjoined-stream"


def test_an_array_that_is_dropped_after_a_conditional_is_freed_in_the_graph(nb, wp):
    cell = "scratch = wp.zeros(4)\nwp.capture_if(left, on_true=lambda: a.fill_(7.0))\ndel scratch"
    assert "mem_free" in [node["kind"] for node in nb.capture(cell).snapshot.nodes]
