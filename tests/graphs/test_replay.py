import _thread
import threading

import pytest
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import driver, settings
from support.notebook import finding, problems, run_python


def test_a_replay_follows_earlier_work_on_every_stream():
    x, y, gate, side = Array(4, 0.0), Array(4), driver.Gate(), driver.side_stream()
    with cgi.capture(lambda: y.copy_(x)) as graph:
        check(cuda.cuStreamWaitValue32(side, gate.flag, 1, 0))
        x.fill(7.0, side)
        threading.Timer(0.1, gate.open).start()
        graph.replay()
    assert y.numpy()[0] == 7


def test_many_replays_are_all_launched_and_only_unmarked_ones_are_timed():
    x, y = Array(4, 1.0), Array(4, 0.0)
    with cgi.capture(lambda: toy.add(x, y, out=y)) as graph:
        plain, marked = graph.replay(1000), graph.replay(3, locate=True)
        assert (plain.done, plain.timed, marked.done, marked.timed, y.numpy()[0]) == (1000, 1000, 3, 0, 1003)
        assert plain.seconds > 0 and ("emulated" in repr(plain)) != settings.on_gpu
        with pytest.raises(cgi.InspectorError, match="from 1 up"):
            graph.replay(0)


def test_a_hung_replay_can_be_interrupted_and_its_graph_closed():
    gate, x = driver.Gate(), Array(4, 0.0)
    graph = cgi.capture(lambda: (gate.wait(), x.fill(1.0)))
    threading.Timer(0.3, _thread.interrupt_main).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            graph.replay()
        assert problems(graph) == []
        graph.close()
    finally:
        gate.open()
    check(cuda.cuCtxSynchronize())
    assert x.numpy()[0] == 1


def test_a_replay_inside_a_capture_is_refused_and_breaks_nothing():
    x = Array(4)

    def outer():
        x.zero()
        with pytest.raises(cgi.ReplayError, match="a capture is running"):
            inner.replay()

    with cgi.capture(x.zero) as inner, cgi.capture(outer) as graph:
        assert len(graph.graph) == 1


@pytest.mark.parametrize(
    ("work", "node"),
    [("bad(cgi.stream())", 1), ("driver.add_child(cgi.stream(), lambda s: (y.zero(s), bad(s), y.zero(s)))", 3)],
)
def test_a_fault_names_its_node_and_the_graph_can_still_be_looked_at(work, node, tmp_path):
    printed = run_python(f"""
        def bad(stream):
            toy.launch("fill", driver.WILD_ADDRESS, 1.0, 256, stream=stream)
        graph = cgi.capture(lambda: (x.zero(), {work}, x.zero()))
        other = cgi.capture(x.zero)
        try:
            graph.replay(5, locate=True)
        except cgi.ReplayError as error:
            print(error.code, error.node, error)
        assert [(f.rule, f.nodes) for f in graph.validate()] == [("context-lost", ({node},))]
        graph.save({str(tmp_path / "after.html")!r})
        for attempt in (other.replay, other.update, lambda: cgi.capture(x.zero)):
            try:
                attempt()
            except cgi.InspectorError as error:
                assert "restart the " in str(error).lower(), error
                print("refused")
        graph.close()
    """)
    assert printed.startswith(f"700 {node} The replay failed in node {node} (fill")
    assert "CUDA_ERROR_ILLEGAL_ADDRESS, 700" in printed and printed.count("refused") == 3
    assert (tmp_path / "after.html").exists()


def test_force_overrides_the_memory_checks():
    printed = run_python("""
        big = Array(16 << 20)
        graph = cgi.capture(lambda: big.fill(1.0), retain=False)
        del big
        for force in (False, True):
            try:
                graph.replay(force=force)
            except cgi.ReplayError as error:
                print(error.code, error.node, [each.rule for each in error.findings], "locate=True" in str(error))
    """)
    assert printed.splitlines() == ["None 0 ['freed-buffer'] False", "700 0 [] False"]


def test_a_destroyed_context_is_never_touched():
    with driver.new_context() as context:
        address = check(cuda.cuMemAlloc(64))
        graph = cgi.capture(lambda: check(cuda.cuMemsetD8Async(address, 0, 64, cgi.stream())))
    graph.replay()
    check(cuda.cuCtxDestroy(context))
    assert "No restart" in finding(graph, "context-lost").help and "memset" in graph.to_svg()
    with pytest.raises(cgi.ReplayError, match="context-lost"):
        graph.replay(force=True)
    graph.close()


def test_a_closed_graph_refuses_and_keeps_its_model():
    graph = cgi.capture(Array(4).zero)
    assert problems(graph) == []
    graph.close()
    graph.close()
    assert problems(graph) == ["graph-closed"] and len(graph.graph) == 1
    for attempt in (graph.replay, graph.update):
        with pytest.raises(cgi.InspectorError, match="graph-closed"):
            attempt()


@pytest.mark.parametrize("first_run", ["replay(3)", "verify()", "profile()"])
def test_a_fault_in_the_first_launch_names_its_node_whoever_asked(first_run):
    printed = run_python(f"""
        graph = cgi.capture(lambda: (y.zero(), toy.launch("fill", driver.WILD_ADDRESS, 1.0, 256)))
        try:
            graph.{first_run}
        except cgi.ReplayError as error:
            print(error.node, "locate" in str(error))
    """)
    assert printed == "1 False\n"
