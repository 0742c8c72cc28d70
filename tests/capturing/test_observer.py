"""Observing a capture that someone else began, and the places that findings and nodes have."""

import json
import sys
import weakref

import pytest
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.capturing import captures
from cudagraph_inspector.capturing.observer import CaptureObserver
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from cudagraph_inspector.frontends.cli import main
from cudagraph_inspector.variables.scope import Scope
from support import driver
from support.notebook import finding, problems


def text_of(snapshot, node):
    return snapshot.source[node["line"]].strip()


def test_a_running_function_is_observed_with_its_lines_and_locals_and_nothing_is_held():
    x, y, stream = Array(4, 1.0), Array(4), driver.side_stream()
    alive, tracer = weakref.ref(x), sys.gettrace()
    check(cuda.cuStreamBeginCapture(stream, driver.RELAXED))
    with CaptureObserver(int(stream), Scope.of_frame(sys._getframe())) as observer:
        y.copy_(x, stream)
        z = toy.scale(y, 2.0, stream=stream)
    snapshot = observer.finish(int(check(cuda.cuStreamEndCapture(stream))), "theirs").snapshot
    assert [text_of(snapshot, node) for node in snapshot.nodes] == [
        "y.copy_(x, stream)",
        "z = toy.scale(y, 2.0, stream=stream)",
    ]
    assert {(each.name, each.role) for each in snapshot.buffers} == {("x", "input"), ("y", "input"), ("z", "output")}
    assert snapshot.file == __file__ and sys.gettrace() is tracer and z.size == 4
    del x, observer
    assert alive() is None


@pytest.mark.libraries
def test_torchs_own_capture_is_observed_and_stays_as_it_is(torch):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).cuda(), torch.ones(2, 4, device="cuda")
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    model(x)
    with captures.no_garbage_collection(), torch.cuda.graph(graph):
        scope = Scope.of_frame(sys._getframe())
        with CaptureObserver(torch.cuda.current_stream().cuda_stream, scope) as observer:
            y = model(x)
    snapshot = observer.finish(graph.raw_cuda_graph(), "theirs", pools=[graph.pool()]).snapshot
    last = snapshot.nodes[-1]
    assert (last["operator"], last["module"], text_of(snapshot, last)) == ("aten.relu", "model[1]", "y = model(x)")
    assert last["frames"][0].file == __file__ and last["frames"][-1].file.endswith("torch/nn/functional.py")
    assert {"x", "y", "model[0].weight"} <= {each.name for each in snapshot.buffers}
    graph.replay()
    assert torch.equal(y, model(x))


@pytest.fixture
def helper(nb, tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "layers.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "layers", raising=False)
        nb.run("import layers")
        return str(tmp_path / "layers.py")

    return write


@pytest.mark.parametrize("call", ["check(cuda.cuCtxSynchronize())", "cuda.cuCtxSynchronize()"])
def test_a_failure_in_a_helper_names_the_cells_line_and_the_statement_under_it(nb, helper, call):
    path = helper(f"from {toy.__name__} import check, cuda\ndef forward(t):\n    t.zero()\n    {call}\n    t.zero()")
    error = nb.fail_capture("y.zero()\nlayers.forward(x)")
    (found,) = error.findings
    assert (found.file, found.line) == (None, 3) and "waits for the GPU" in found.message
    assert f"The statement is `{call}`, at layers.py:4 in forward." in found.message
    assert [(each.file, each.line) for each in found.stack] == [(None, 3), (path, 4)]


@pytest.mark.libraries
def test_a_failures_stack_goes_on_into_the_library(nb, torch, helper):
    helper("import torch\ndef forward(t):\n    h = t * 2\n    torch.cuda.synchronize()\n    return h")
    (found,) = nb.fail_capture("y = layers.forward(x)").findings
    assert [each.function for each in found.stack] == [
        "<module>",
        "forward",
        "synchronize",
    ] and "layers.py:4" in found.message


def test_a_functions_findings_have_its_file_and_keep_it_when_saved(tmp_path, capsys):
    x = Array(8, 1.0)

    def step():
        hidden = toy.scale(x, 2.0)
        return toy.relu(hidden)

    with cgi.capture(step) as graph:
        x = Array(8)
        found = finding(graph, "rebound-variable")
        assert (found.file, found.line) == (__file__, step.__code__.co_firstlineno + 1)
        assert found.stack[0] == cgi.Location(__file__, found.line, "step") and found.stack[1].function == "scale"
        assert "local `hidden`" in [each.name for each in graph.snapshot.buffers]
        graph.save(path := tmp_path / "graph.json")
    assert found in cgi.load(path).validate() and cgi.load(path).nodes == graph.snapshot.nodes
    main(["check", str(path), "--format", "json"])
    (saved,) = [each for each in json.loads(capsys.readouterr().out)["findings"] if each["rule"] == found.rule]
    assert saved["file"] == __file__ and saved["stack"][0] == {
        "file": __file__,
        "line": found.line,
        "function": "step",
        "text": "hidden = toy.scale(x, 2.0)",
    }


def test_an_adopted_graph_follows_its_callers_locals():
    x = Array(4)
    with cgi.adopt(driver.raw_capture(x.zero)) as graph:
        x = Array(4)
        assert "`x`" in finding(graph, "rebound-variable").message


def test_a_snapshot_shares_nothing_mutable_with_its_graph(nb):
    graph = nb.capture("y.fill(2.0)\nx.zero()")
    mine = graph.snapshot
    mine.nodes[0]["attributes"]["priority"] = mine.nodes[0]["name"] = mine.source[2] = "changed"
    mine.graph.edges[0, 1]["type"] = "changed"
    mine.notes.append("changed")
    mine.buffers.clear()
    mine.graph.remove_node(1)
    fresh = graph.snapshot
    assert "changed" not in repr((fresh.nodes, fresh.source, fresh.notes, fresh.graph.edges(data=True)))
    assert len(fresh.buffers) == len(fresh.nodes) == 2 and graph.replay().done


@pytest.mark.libraries
def test_another_live_graphs_pool_is_not_freed_memory(nb, torch):
    nb.run("""
        first, second = (torch.cuda.CUDAGraph(keep_graph=True) for _ in range(2))
        with torch.cuda.graph(first): b = x + 1
        with torch.cuda.graph(second): b = b.clone()
        graph = cgi.adopt(second)
    """)
    assert problems(nb["graph"]) == []
    nb.run("del first; torch.cuda.empty_cache()")
    assert problems(nb["graph"]) == ["freed-buffer"]


def test_a_capture_on_a_blocking_stream_of_the_users_is_known():
    x = Array(4)

    def body(stream):
        x.zero(stream)
        with pytest.raises(cgi.ReplayError, match="a capture is running"):
            graph.replay()

    with cgi.capture(x.zero) as graph:
        assert check(cuda.cuGraphGetNodes(driver.raw_capture(body, blocking=True), 0))[1] == 1
