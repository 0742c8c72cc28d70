import pytest
from cuda.bindings import driver as cuda
from cuda.bindings import runtime

import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.plans import as_child
from cudagraph_inspector.examples.toy import Array, check
from support import driver
from support.notebook import finding, problems
from support.plans import TwinMatmul


@pytest.mark.parametrize("wrap", [cuda.CUgraph, runtime.cudaGraph_t])
def test_a_borrowed_handle_is_replayed_and_left_as_it_was(wrap):
    x, y = Array(4, 1.0), Array(4, 0.0)
    handle = driver.raw_capture(lambda stream: toy.add(x, y, y, stream))
    with cgi.adopt(wrap(int(handle))) as graph:
        graph.replay(2, locate=True)
        assert [buffer.name for buffer in graph.snapshot.buffers] == ["y", "x"] and graph.validate() == []
        x = None
        assert problems(graph) == ["kept-alive"]
    assert y.numpy()[0] == 2 and check(cuda.cuGraphGetNodes(handle, 0))[1] == 1
    check(cuda.cuGraphDestroy(handle))


def test_the_magic_adopts_and_validity_speaks_of_the_notebooks_variables(nb):
    nb.run("raw = driver.raw_capture(lambda s: y.copy_(x, s)); item = x")
    nb.run("%cudagraph raw")
    graph = nb.panel.graph
    assert nb.panel.listing().startswith("raw · ") and "adopted from CUDA" in nb.panel.parts()["heading"]["about"][1]
    nb.run("item = y")
    assert problems(graph) == [] and "frozen-value" in graph.validate().skipped[0]
    nb.run("x = Array(256)")
    assert any("`x` was replaced by another" in each.message for each in graph.validate())
    nb.run("check(cuda.cuGraphDestroy(raw))")
    assert "destroyed by its owner" in finding(graph, "graph-closed").message


def test_a_graph_with_allocations_is_not_instantiated_until_it_is_replayed():
    handle = driver.raw_capture(lambda s: cuda.cuMemFreeAsync(check(cuda.cuMemAllocAsync(64, s)), s))
    with cgi.adopt(handle) as graph:
        owners = check(cuda.cuGraphInstantiate(handle, 0))
        with pytest.raises(cgi.ReplayError, match="cannot-instantiate"):
            graph.replay()
        check(cuda.cuGraphExecDestroy(owners))
        assert graph.replay().done == 1


def test_update_takes_another_graph_which_stays_usable():
    x = Array(4, 0.0)
    with cgi.adopt(driver.raw_capture(lambda s: x.fill(1.0, s))) as graph:
        other = cgi.capture(lambda: x.fill(2.0))
        assert graph.update(other).diff.summary() == "1 node changed"
        other.replay()
        other.close()
        x.zero()
        graph.replay(locate=True)
        assert x.numpy()[0] == 2
        assert graph.update(driver.raw_capture(x.zero)).result == "NODE_TYPE_CHANGED"
        with pytest.raises(cgi.InspectorError, match="graph-closed"):
            graph.update(other)
        assert graph.reinstantiate().ok and graph.replay().done and x.numpy()[0] == 0


def test_a_graph_of_another_context_is_refused_and_the_old_one_unharmed():
    x = Array(4, 1.0)
    with driver.new_context():
        address = check(cuda.cuMemAlloc(16))
        foreign = driver.raw_capture(lambda s: check(cuda.cuMemsetD32Async(address, 0, 4, s)))
    with cgi.capture(x.zero) as graph:
        with pytest.raises(cgi.InspectorError, match="another context"):
            graph.update(foreign)
        graph.replay()
    assert x.numpy()[0] == 0


@pytest.mark.parametrize(
    ("thing", "cause"),
    [
        (0x1234, r"CUgraph\(\.\.\.\)"),
        (cuda.CUgraph(0), "never captured"),
        (cuda.CUgraphExec(0), "only an executable"),
        ("graph.dot", "type str"),
    ],
)
def test_what_is_no_graph_is_refused(thing, cause):
    with pytest.raises(cgi.InspectorError, match=cause):
        cgi.adopt(thing)


def test_reading_a_graph_again_goes_on_holding_what_only_the_inspector_holds():
    a, out = Array(64, 1.0), Array(64, 0.0)
    plan = TwinMatmul(a, a)
    top, child = as_child(lambda child: plan.populate(child, a, a, 2.0, out))
    with cgi.adopt(top) as graph:
        out = Array(64, 0.0)
        plan.update(child, a, a, 1.0, out)
        plan = a = None
        assert graph.update().ok and graph.replay().done and out.numpy()[0] == 5
        assert "out" in {buffer.name for buffer in graph.snapshot.buffers} and set(problems(graph)) == {"kept-alive"}


def test_bindings_from_before_13_1_can_adopt_and_tell_a_later_graph_from_the_destroyed_one(monkeypatch):
    monkeypatch.delattr(cuda, "cuGraphGetId", raising=False)
    x = Array(4, 0.0)
    handle = driver.raw_capture(lambda s: x.fill(1.0, s))
    with cgi.adopt(handle) as graph:
        assert graph.replay().done and x.numpy()[0] == 1
        check(cuda.cuGraphDestroy(handle))
        later = driver.raw_capture(x.zero)
        assert problems(graph) == ["graph-closed"]
    check(cuda.cuGraphDestroy(later))
