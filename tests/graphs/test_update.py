import pytest

import cudagraph_inspector as cgi
from support.notebook import problems


def test_an_accepted_update_uses_todays_variables_and_lets_go_of_the_old(nb):
    nb.run("factor = 2.0")
    graph = nb.capture("z = toy.scale(x, factor)", "--warmup 1")
    nb.run("import weakref; old = weakref.ref(x); x = Array(256, 5.0); factor = 3.0")
    assert nb["old"]() is not None
    result = graph.update()
    graph.replay()
    assert (result.ok, result.result, result.node) == (True, "SUCCESS", None)
    assert nb.value("z") == 15 and problems(graph) == [] and nb["old"]() is None


@pytest.mark.parametrize(
    ("change", "reason", "node"),
    [
        ("x.zero(); x.zero()", "TOPOLOGY_CHANGED", None),
        ("x.zero()", "NODE_TYPE_CHANGED", 1),
        ("driver.fill_with(y, 1.0, cooperative=1)", "ATTRIBUTES_CHANGED", 1),
    ],
)
def test_a_refusal_has_the_drivers_reason_and_leaves_the_graph_working(nb, change, reason, node):
    nb.run("changed = False")
    graph = nb.capture(f"z = toy.scale(x, 2.0)\nif changed: {change}\nelse: y.fill(4.0)")
    z = nb["z"]
    nb.run("changed = True")
    result = graph.update()
    assert (result.ok, result.result, result.node, result.line) == (False, reason, node, 3)
    graph.replay()
    assert nb["z"] is z and (nb.value("z"), nb.value("y")) == (2, 4)


def test_edited_source_updates_the_same_object(nb):
    graph = nb.capture("y.fill(1.0)", "--update")
    assert nb.capture("\n# now two\ny.fill(2.0)", "--update --replay") is graph
    assert nb.value("y") == 2 and graph.graph.nodes[0]["line"] == 3
    assert nb.capture("y.zero()", "--update --replay") is graph
    assert "NODE_TYPE_CHANGED" in nb.printed and nb.value("y") == 2


def test_source_that_now_fails_leaves_the_graph_unharmed(nb):
    nb.run("action = list")
    graph = nb.capture("y.fill(2.0)\naction()")
    for action, error in (("cuda.cuCtxSynchronize", cgi.CaptureError), ("{}.popitem", KeyError)):
        nb.run(f"action = {action}")
        with pytest.raises(error):
            graph.update()
    graph.replay()
    assert nb.value("y") == 2


def test_a_changed_cluster_size_is_instantiated_afresh(nb):
    nb.run("size = 2")
    graph = nb.capture("driver.fill_with(y, 1.0, cluster=size)")
    nb.run("size = 4")
    result = graph.update()
    graph.replay()
    assert result.ok and "would have been wrong" in result.message and nb.value("y") == 1
