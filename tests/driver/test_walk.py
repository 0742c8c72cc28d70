import networkx as nx
import pytest
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.driver.walk import GraphWalk
from cudagraph_inspector.emulator import work
from cudagraph_inspector.examples.toy import Array, check
from cudagraph_inspector.model.kernel_names import kernel_name
from support import driver, recordings
from support.notebook import run_python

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
    graph = GraphWalk(cgi.emulator.rebuild({"nodes": nodes, "edges": []})).graph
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


@pytest.mark.emulator
def test_a_batched_copy_is_named_checked_stepped_and_saved(tmp_path):
    if not hasattr(cuda, "CUDA_MEMCPY_BATCH_NODE_PARAMS"):
        pytest.skip("needs cuda-bindings 13.5")
    printed = run_python(
        f"""
        cgi.emulator.install(driver_version=13050)
        from cuda.bindings import driver as cuda
        from cudagraph_inspector.driver import graphs
        from cudagraph_inspector.examples import toy
        toy.start()
        a, b, c, d = (toy.Array(8, value) for value in (1.0, 2.0, 0.0, 0.0))
        def copy_both():
            ends = ([cuda.CUdeviceptr(array.address) for array in pair] for pair in ((c, d), (a, b)))
            toy.check(cuda.cuMemcpyBatchAsync(*ends, [32, 32], 2, [cuda.CUmemcpyAttributes()], [0], 1, cgi.stream()))
        graph = cgi.capture(copy_both, retain=False)
        graph.step()
        graph.save({str(tmp_path / "graph.json")!r})
        saved = cgi.load({str(tmp_path / "graph.json")!r})
        (node,) = saved.nodes
        print(node["kind"], d.numpy()[0], *(saved.buffers[use.buffer].name + ":" + use.access for use in node["uses"]))
        assert node["copies"] == graph.graph.nodes[0]["copies"] and "batched copy" in saved.to_svg()
        assert graph.verify().ok and graphs.tools_id(node["handle"]) >> 32 and not graph.validate().omissions
        old, b = b, toy.Array(8, 3.0)
        assert "source" in repr(graph.update()) and graph.replay() and d.numpy()[0] == 3
        del b
        print(*(finding.rule for finding in graph.validate().faults))
        """,
        device=False,
    )
    assert printed.split() == ["memcpy_batch", "2.0", "a:read", "c:write", "b:read", "d:write", "freed-buffer"]


@pytest.mark.emulator
def test_a_node_of_an_unknown_kind_is_a_gap(monkeypatch):
    monkeypatch.setattr(work.Memset, "type", 18)
    x = Array(4)
    with cgi.capture(x.zero) as graph:
        (gap,) = graph.validate().omissions
        assert "unknown node" in gap.message


def test_a_graph_with_a_device_updatable_kernel_is_instantiated_once_and_never_updated():
    x = Array(256, 0.0)
    with cgi.capture(lambda: driver.fill_with(x, 1.0, device_updatable=1), replay=1) as graph:
        assert graph.graph.nodes[0]["attributes"]["device_updatable"] and x.numpy()[0] == 1
        assert any("changed on the device" in message for message in graph.validate().skipped)
        with pytest.raises(cgi.InspectorError, match="may change its arguments"):
            graph.step()
        refused = graph.update()
        assert refused.result == "NOT_SUPPORTED" and "device-updatable" in refused.message
        x.zero()
        assert graph.reinstantiate().ok and graph.replay() and x.numpy()[0] == 1
