"""cgi.capture, failed captures, and what is left behind."""

import functools
import gc
import sys
import threading

import pytest
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import driver, settings
from support.notebook import problems


def test_a_function_has_its_closure_as_variables_and_its_files_lines():
    x = Array(8, 2.0)

    def double():
        return toy.scale(x, 2.0)

    with cgi.capture(double, replay=True) as graph:
        assert graph.output.numpy()[0] == 4 and graph.name == "double"
        assert graph.graph.nodes[0]["line"] == double.__code__.co_firstlineno + 1
        assert {buffer.name for buffer in graph.snapshot.buffers} == {"x", "double.output"}
        x = Array(8, 5.0)
        assert problems(graph) == ["rebound-variable"]


def test_methods_and_partials_name_their_arguments():
    x = Array(8)
    for function, name in ((x.zero, "self"), (functools.partial(lambda data: data.zero(), x), "data")):
        with cgi.capture(function) as graph:
            assert [buffer.name for buffer in graph.snapshot.buffers] == [name]


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (3, {}, "type int"),
        (lambda x: x, {}, "no arguments"),
        (list, {"wramup": 1}, "'wramup'"),
        (list, {"warmup": 0.5}, "0.5"),
    ],
)
def test_bad_arguments(function, options, cause):
    with pytest.raises(cgi.InspectorError, match=cause):
        cgi.capture(function, **options)


@pytest.mark.parametrize(
    ("line", "rule", "cause", "options"),
    [
        ("check(cuda.cuStreamSynchronize(cgi.stream()))", "capture-invalidated", "waits for the GPU", ""),
        ("cuda.cuCtxSynchronize()", "capture-invalidated", "waits for the GPU", ""),
        ("print(x)", "capture-invalidated", "synchronous copy", ""),
        ("cuda.cuMemAlloc(64)", "capture-invalidated", "global mode forbids", "--mode global"),
        ("cuda.cuMemsetD8Async(x.address, 0, 4, 0)", "capture-invalidated", "default stream", ""),
        ("toy.launch('fill', x, 1.0, 0)", "capture-invalidated", "grid and block", ""),
        ("x.zero(stream=0)", "escaped-work", "default stream", ""),
        ("x.zero(stream={}.get(0, 0))  # and no cuCtxSynchronize()", "escaped-work", "default stream", ""),
        (
            "raise NotImplementedError('calling cuBLAS API during stream capture is currently unsupported')",
            "capture-invalidated",
            "CuPy",
            "",
        ),
    ],
)
def test_the_first_line_that_broke_the_capture_is_named(nb, line, rule, cause, options):
    error = nb.fail_capture(f"x.zero()\ny.zero()\n{line}\nx.fill(2.0)", options)
    assert error.line == 4 and [each.rule for each in error.findings] == [rule]
    assert cause in str(error) and "2 nodes had been recorded; CUDA still works" in str(error)
    assert [line for _, line in error.snapshot.graph.nodes(data="line")] == [2, 3]
    assert "✕ line 4" in error.snapshot.to_svg()
    assert "Line 4" in nb.printed and "inspector/" not in nb.printed


def test_another_thread_is_named(nb):
    nb.run("""
        import threading
        context = check(cuda.cuCtxGetCurrent())
        def load():
            cuda.cuCtxSetCurrent(context)
            cuda.cuMemsetD8Async(y.address, 0, 4, 0)
        loader = threading.Thread(name="loader", target=load)
    """)
    error = nb.fail_capture("x.zero()\nloader.start(); loader.join()\nx.zero()")
    assert error.line == 3 and "loader" in str(error).partition("another thread ran: ")[2]


def test_an_unjoined_stream_is_blamed_on_its_last_work(nb):
    error = nb.fail_capture("toy.wait(side, cgi.stream())\nx.zero(side)\nx.fill(1.0, side)\ny.zero()")
    assert (error.line, error.findings[0].rule, error.findings[0].nodes) == (4, "unjoined-stream", (1,))


@pytest.mark.parametrize(
    "ending",
    [
        "1 / 0",
        "raise KeyboardInterrupt",
        "raise SystemExit",
        "cuda.cuCtxSynchronize()",
        "toy.wait(side, cgi.stream()); x.zero(side)",
    ],
)
def test_a_failed_cell_leaves_everything_as_it_was(nb, ending):
    earlier, tracer = nb.capture("z = toy.scale(x, 3.0)"), sys.gettrace()
    z = nb["z"]
    assert nb.attempt(f"%%cudagraph g\nused = cgi.stream()\nz = toy.scale(x, 9.0)\n{ending}")
    assert [int(check(cuda.cuStreamIsCapturing(nb[name]))) for name in ("used", "side")] == [0, 0]
    assert nb["g"] is earlier and nb["z"] is z and gc.isenabled() and sys.gettrace() is tracer and not cgi.stream()
    earlier.replay()
    assert nb.value("z") == 3
    nb.capture("y.fill(4.0)", "--replay")
    assert nb.value("y") == 4


def test_running_one_cell_200_times_leaks_nothing(nb):
    import ipywidgets

    def measure():
        gc.collect()
        device = check(cuda.cuMemGetInfo())[0] if settings.on_gpu else cgi.emulator.resources()
        return device, len(ipywidgets.widgets.widget._instances)

    def run(times):
        for index in range(times):
            nb.shell.user_ns["fails"] = index % 4 == 1
            nb.attempt("%%cudagraph g --replay\nz = toy.scale(x, 2.0)\nif fails: cuda.cuCtxSynchronize()", "cell")

    run(4)
    before = measure()
    run(200)
    assert measure() == before and nb.value("z") == 2


def test_a_release_waits_for_a_capture_in_another_thread():
    freed, x = [], Array(4)

    class Watched(Array):
        def __del__(self):
            freed.append(True)
            super().__del__()

    held = [Watched(4)]
    old = cgi.capture(lambda: held[0].zero())
    held.clear()
    capturing, closed, results = threading.Event(), threading.Event(), []
    body = lambda: (x.zero(), capturing.set(), closed.wait(30))  # noqa: E731
    thread = threading.Thread(target=lambda: results.append(cgi.capture(body, mode="global")))
    thread.start()
    capturing.wait(30)
    old.close()
    was_freed_early = bool(freed)
    closed.set()
    thread.join()
    results[0].close()
    assert not was_freed_early and freed and len(results[0].graph) == 1


def test_a_release_does_not_break_someone_elses_global_capture():
    held = [Array(4)]
    old, x = cgi.capture(lambda: held[0].zero()), Array(4)
    held.clear()
    graph = driver.raw_capture(
        lambda s: (x.zero(s), old.close()), cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    )
    assert check(cuda.cuGraphGetNodes(graph, 0))[1] == 1


def test_a_refusal_that_a_library_wraps_keeps_its_line(nb):
    nb.run("""
        def library():
            try:
                check(cuda.cuStreamSynchronize(cgi.stream()))
            except RuntimeError as error:
                raise ValueError("it went wrong") from error
    """)
    error = nb.fail_capture("x.zero()\nlibrary()")
    assert error.line == 3 and "waits for the GPU" in str(error) and isinstance(error.__cause__, ValueError)
