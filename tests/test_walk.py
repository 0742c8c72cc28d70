import networkx as nx
import pytest
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.driver.walk import Walk
from cudagraph_inspector.examples.toy import Array, check
from cudagraph_inspector.model.kernel_names import kernel_name
from support import driver, recordings

KINDS = {"GRAPH": "child_graph", "WAIT_EVENT": "event_wait"}


def recorded_edges(graph, numbers):
    own = [numbers[id(node)] for node in graph["nodes"]]
    for source, target, *data in graph["edges"]:
        yield (
            own[source],
            own[target],
            (data[0]["type"], data[0]["from_port"], data[0]["to_port"]) if data else (0, 0, 0),
        )
    for node in graph["nodes"]:
        yield from recorded_edges(node.get("child", {"nodes": [], "edges": []}), numbers)


@pytest.mark.emulator
@pytest.mark.parametrize("name", recordings.NAMES)
def test_a_recording_walks_to_what_the_gpu_reported_and_draws(name):
    graph, top = recordings.walked(name), recordings.recorded(name)["graph"]
    expected = recordings.flattened(top)
    assert list(graph) == list(range(len(expected)))
    for (_, node), real in zip(graph.nodes(data=True), expected, strict=True):
        assert node["kind"] == KINDS.get(real["type"], real["type"].lower())
        if real["type"] == "KERNEL":
            assert (node["symbol"], node["shared_bytes"]) == (real["name"], real["shared_bytes"])
            assert (node["grid"], node["block"]) == (tuple(real["grid"]), tuple(real["block"]))
            assert [(a.offset, a.data.hex()) for a in node["args"]] == [
                (p["offset"], p["bytes"]) for p in real["params"]
            ]
            assert node["attributes"] == {key: real[key] for key in ("cooperative", "priority")} | {"cluster": None}
        elif real["type"] == "MEMCPY":
            assert (node["src"], node["dst"]) == (
                real["srcHost"] or real["srcDevice"],
                real["dstHost"] or real["dstDevice"],
            )
            assert node["direction"] == f"{real['srcMemoryType'][14]}to{real['dstMemoryType'][14]}"
            assert node["nbytes"] == real["WidthInBytes"] * real["Height"]
        elif real["type"] == "MEMSET":
            assert (node["dst"], node["nbytes"]) == (real["dst"], real["width"] * real["height"] * real["elementSize"])
    types = {"default": 0, "programmatic": 1}
    found = {(a, b, (types[e["type"]], e["from_port"], e["to_port"])) for a, b, e in graph.edges(data=True)}
    assert found == set(recorded_edges(top, {id(node): number for number, node in enumerate(expected)}))
    assert 0 < cgi.Snapshot(graph).to_svg().count('class="node ') <= 100


@pytest.mark.emulator
def test_semaphore_nodes_have_their_kinds():
    nodes = [{"type": kind, "count": 1} for kind in ("EXT_SEMAS_SIGNAL", "EXT_SEMAS_WAIT")]
    graph = Walk(cgi.emulator.rebuild({"nodes": nodes, "edges": []})).graph
    assert [kind for _, kind in graph.nodes(data="kind")] == ["semaphore_signal", "semaphore_wait"]


def test_child_graphs_nest_and_take_their_holders_line(nb):
    nb.run("""
        def nest(stream, depth):
            x.zero(stream)
            if depth:
                inner = driver.raw_capture(lambda s: nest(s, depth - 1))
                _, _, graph, frontier, *_ = check(cuda.cuStreamGetCaptureInfo(stream))
                driver._continue_after(stream, check(cuda.cuGraphAddChildGraphNode(graph, frontier, 1, inner)))
    """)
    graph = nb.capture("y.fill(1.0)\nnest(cgi.stream(), 11)")
    holders = [number for number, kind in graph.graph.nodes(data="kind") if kind == "child_graph"]
    assert [graph.graph.nodes[number]["parent"] for number in holders] == [None, *holders[:-1]]
    assert len(holders) == 11 and [line for _, line in graph.graph.nodes(data="line")] == [2] + [3] * 23
    assert graph.to_svg().count("cluster holder") == 11


def test_conditional_bodies_are_read_and_run():
    x = Array(4, 0.0)
    bodies = (lambda s: x.fill(1.0, s), lambda s: (x.zero(s), x.fill(2.0, s)))
    with cgi.capture(lambda: driver.add_if(cgi.stream(), False, *bodies)) as graph:
        nodes = [(node["name"], node["parent"], node.get("branch")) for _, node in graph.graph.nodes(data=True)]
        assert nodes == [("if", None, None), ("fill", 0, "then"), ("memset", 0, "else"), ("fill", 0, "else")]
        assert list(graph.graph.edges) == [(2, 3)] and list(graph.validate()) == []
        assert "cannot be cloned" in repr(graph.replay(locate=True))
    assert x.numpy()[0] == 2


def test_edge_types_and_launch_attributes():
    x = Array(256)

    def body():
        driver.fill_with(x, 1.0, cooperative=1)
        driver.fill_with(x, 1.0, cluster=2)
        driver.fill_with(x, 1.0, programmatic=1)

    with cgi.capture(body) as live:
        graph = live.graph
        assert isinstance(graph, nx.DiGraph) and graph.nodes[0]["attributes"]["cooperative"]
        assert graph.nodes[1]["attributes"]["cluster"] == (2, 1, 1)
        assert graph.edges[0, 1] == {"type": "default", "from_port": 0, "to_port": 0}
        assert graph.edges[1, 2] == {"type": "programmatic", "from_port": 1, "to_port": 0}


def test_a_cycle_is_walked_drawn_and_refused():
    x = Array(4)

    def body():
        x.zero(), x.zero(), x.zero()
        graph = check(cuda.cuStreamGetCaptureInfo(cgi.stream()))[2]
        first, second, _ = check(cuda.cuGraphGetNodes(graph, 3))[0]
        driver.add_edge(graph, second, first)

    with cgi.capture(body) as graph, pytest.raises(cgi.ReplayError, match="cycle through node 0"):
        assert graph.to_svg().count('class="edge') == 3
        graph.replay(force=True)


def test_short_names_tell_torchs_kernels_apart_and_name_libraries():
    symbols = {
        node["name"]
        for name in recordings.CELLS
        for node in recordings.recorded(name)["graph"]["nodes"]
        if "name" in node
    }
    generic = {kernel_name(symbol).short for symbol in symbols if "elementwise_kernel" in symbol}
    assert generic >= {"add", "mul", "gelu", "silu", "rsqrt", "copy", "fill", "arange"}
    assert not any("elementwise" in name for name in generic)
    assert {kernel_name(symbol).library for symbol in symbols} == {
        "PyTorch",
        "cuBLAS",
        "CUTLASS",
        "cuDNN",
        "Triton",
        "CuPy",
        "CUB",
    }
    assert kernel_name("_Z40ncclDevKernel_AllReduce_Sum_f32_RING_LL_P11ncclDevComm").short == "AllReduce (NCCL)"
    assert kernel_name("_Znot a symbol").short == "_Znot a symbol"
