"""The watch on the graphs of cuda.bindings, cuda.core and Warp.

Each script in cases/sources sets `right`, which says whether the program did what it was meant to.
"""

import gc
import re
import runpy

import numpy as np
import pytest
from cuda.bindings import driver as cuda
from cuda.bindings.driver import cuGraphLaunch as launch_imported_early

import cudagraph_inspector as cgi
from cudagraph_inspector.capturing.captures import no_garbage_collection
from cudagraph_inspector.examples.toy import Array, check
from support import cases, driver, settings
from support.notebook import run_python

SCRIPTS = cases.by_title("sources")


def titles(are_right):
    names = (name for name in SCRIPTS if name.startswith("right: ") == are_right)
    return [pytest.param(name, marks=[] if "driver: " in name else [pytest.mark.libraries]) for name in names]


def watched(title, **names):
    if "warp: " in title:
        pytest.importorskip("warp")
    if "core: " in title:
        pytest.importorskip("cuda.core")
    # An earlier script's arrays must not be freed in this one's capture.
    with cgi.watch() as watch, no_garbage_collection():
        variables = runpy.run_path(str(SCRIPTS[title]), names)
        check(cuda.cuCtxSynchronize())
    assert watch.summary().graphs and not watch.findings.omissions
    return variables["right"], watch.findings.faults


@pytest.mark.parametrize("name", titles(are_right=False))
def test_a_fault_is_named_at_its_line_and_its_remedy_is_clean(name):
    if settings.on_gpu and re.search("unloaded|dropped|gone|temporary", name):
        pytest.skip("the faulty form may crash a real driver")
    ((line, rule, words),) = cases.marks(SCRIPTS[name])
    is_right, faults = watched(name, BAD=True)
    assert any((each.rule, each.line) == (rule, line) and " ".join(words) in each.message for each in faults), faults
    assert not is_right and {each.file for each in faults} == {str(SCRIPTS[name])}
    assert watched(name, BAD=False) == (True, [])


@pytest.mark.parametrize("name", titles(are_right=True))
def test_a_right_program_is_clean(name):
    assert watched(name) == (True, [])


def filling(array, times=1):
    return driver.raw_capture(lambda stream: [array.fill(1.0, stream) for _ in range(times)])


def test_a_graph_lasts_as_long_as_it_or_an_executable_of_it_does():
    x, before = Array(4), cgi.emulator.resources()["graphs"]
    with cgi.watch() as watch:
        graph = filling(x)
        step, twin = (check(cuda.cuGraphInstantiate(graph, 0)) for _ in range(2))
        check(cuda.cuGraphDestroy(graph))
        check(cuda.cuGraphLaunch(step, 0))
        check(cuda.cuGraphExecDestroy(step))
        check(launch_imported_early(twin, 0))
        assert [(each.name, each.replays, each.closed) for each in watch.graphs] == [("twin", 2, False)]
        check(cuda.cuGraphExecDestroy(twin))
        assert [(each.kind, each.count) for each in watch.trace.events] == [("capture", 1), ("replay", 2), ("reset", 1)]
        assert cgi.emulator.resources()["graphs"] == before
    assert type(launch_imported_early) is type(cuda.cuGraphLaunch) is type(cuda.cuInit)


def test_the_inspectors_own_graphs_are_not_watched(nb):
    with cgi.watch() as watch:
        graph = nb.capture("toy.scale(x, 2.0, out=y)")
        assert graph.replay().done and graph.update().ok and graph.step().done and graph.verify().ok
    assert not watch.graphs and not watch.findings and not watch.findings.gaps


def test_an_executable_from_before_the_watch_is_a_gap():
    step = check(cuda.cuGraphInstantiate(filling(x := Array(4)), 0))
    with cgi.watch() as watch:
        check(cuda.cuGraphLaunch(step, 0))
    assert watch.findings.is_unchecked and x.numpy()[0] == 1


def test_a_bad_argument_fails_as_it_does_unwatched():
    with cgi.watch() as watch:
        for arguments in ((), ("graph", 0), (None, 0, 0)):
            with pytest.raises((TypeError, ValueError)):
                cuda.cuGraphInstantiate(*arguments)
        check(cuda.cuGraphDestroy(graph := check(cuda.cuGraphCreate(0))))
        assert cuda.cuGraphInstantiate(graph, 0)[0] and cuda.cuStreamEndCapture(driver.side_stream())[0]
    assert not watch.graphs and not watch.findings


def test_a_refused_update_has_its_node_and_its_diff(tmp_path):
    x = Array(4)
    with cgi.watch() as watch:
        step = check(cuda.cuGraphInstantiate(filling(x), 0))
        assert cuda.cuGraphExecUpdate(step, driver.raw_capture(x.zero))[0]
        watch.save(tmp_path / "watch.json")
        (finding,) = watch.findings
        check(cuda.cuGraphLaunch(step, 0))
    assert [each.severity for each in watch.findings] == ["warning"]
    assert (finding.rule, finding.severity) == ("update-refused", "info")
    assert re.search(r"NODE_TYPE_CHANGED\)\. It blames node 0 \(memset", finding.message)
    (diff,) = [each.snapshot for each in cgi.load(tmp_path / "watch.json").graphs if each.snapshot.is_diff]
    assert {node["kind"] for node in diff.nodes if node["change"]} >= {"memset"}


def test_a_watch_verifies_memory_that_has_only_a_pointer(nb):
    with cgi.watch(verify=True) as watch:
        nb.run("""
            toy.launch("fill", pointer := check(cuda.cuMemAlloc(64)), 1.0, 16, stream=side)
            check(cuda.cuStreamBeginCapture(side, driver.RELAXED))
            toy.launch("scale", pointer, pointer, 2.0 + cuda.cuStreamIsCapturing(side)[1], 16, stream=side)
            step = check(cuda.cuGraphInstantiate(check(cuda.cuStreamEndCapture(side)), 0))
            check(cuda.cuGraphLaunch(step, side))
            """)
    assert [(each.rule, each.subject) for each in watch.findings] == [("differs-from-eager", "pointer")]


def test_a_watched_executable_is_shown_replayed_and_stepped(nb):
    nb.run("""
        %cudagraph_watch
        check(cuda.cuStreamBeginCapture(side, driver.RELAXED))
        toy.add(x, y, out=y, stream=side)
        step = check(cuda.cuGraphInstantiate(check(cuda.cuStreamEndCapture(side)), 0))
        """)
    try:
        graph = nb.run("cgi.adopt(step)")
        assert graph.replay(2).done == 2 and graph.step().next is None and nb.value("y") == 3
        assert [(node["name"], node["line"]) for node in graph.snapshot.nodes] == [("add", 3)]
    finally:
        nb.run("%cudagraph_watch --stop")


@pytest.mark.libraries
def test_a_graph_that_two_libraries_see_is_one_graph(torch):
    wp, k = (pytest.importorskip(each) for each in ("warp", "support.warp_kernels"))
    x, values, theirs = torch.ones(4, device="cuda"), wp.zeros(4), wp.Stream()
    with cgi.watch() as watch:
        with torch.cuda.graph(kept := torch.cuda.CUDAGraph(keep_graph=True)):
            x.add_(1)
        check(cuda.cuGraphLaunch(check(cuda.cuGraphInstantiate(kept.raw_cuda_graph(), 0)), 0))
        kept.replay()
        check(cuda.cuGraphLaunch(kept.raw_cuda_graph_exec(), 0))
        check(cuda.cuStreamBeginCapture(theirs.cuda_stream, driver.RELAXED))
        with wp.ScopedCapture(stream=theirs, external=True):
            wp.launch(k.add, 4, [values, values, 1.0], stream=theirs)
        outer = check(cuda.cuGraphInstantiate(check(cuda.cuStreamEndCapture(theirs.cuda_stream)), 0))
        check(cuda.cuGraphLaunch(outer, 0))
        assert [(each.name, each.replays) for each in watch.graphs] == [("kept", 3), ("outer", 1)]
    assert (x[0], values.numpy()[0], watch.findings.faults, watch.findings.omissions) == (4, 1, [], [])


@pytest.mark.libraries
def test_cuda_core_is_watched_when_it_is_imported_later_and_its_graphs_go_with_their_objects():
    pytest.importorskip("cuda.core")
    run_python("""
        with cgi.watch() as watch:
            from cuda.core import Device, graph
            (device := Device()).set_current()
            builder = device.create_graph_builder().begin_building()
            x.zero(builder.stream.handle)
            step = builder.end_building().complete()
            del builder
            step.launch(device.default_stream)
            assert cgi.adopt(step).replays == 1 and watch.trace.events[-1].kind == "replay"
            del step
            assert watch.trace.events[-1].kind == "reset" and not watch.findings
        assert "wrapt" not in repr(type(vars(graph.Graph)["launch"])) and x.numpy()[0] == 0
        """)


@pytest.mark.libraries
def test_a_cell_of_cuda_core_code_is_captured_and_verified(nb):
    pytest.importorskip("cuda.core")
    nb.run("""
        from cuda.core import Device, LaunchConfig, ObjectCode, launch
        Device().set_current()
        on, scale = Device().create_stream(), ObjectCode.from_ptx(toy.ptx()).get_kernel("scale")
        out, config = Device().allocate(1024, stream=on), LaunchConfig(grid=1, block=256)
        """)
    graph = nb.capture("launch(on, config, scale, out, x.address, np.float32(2), np.int32(256))", "--stream on")
    assert graph.replay().done and graph.read("out", "float32")[0] == 2 and graph.verify().ok
    nb.run("out.close(on)")
    gc.collect()
    assert [(each.rule, each.subject) for each in graph.validate().faults] == [("freed-buffer", "out")]


@pytest.mark.libraries
@pytest.mark.emulator
def test_a_stand_in_for_a_cubins_kernel_reads_its_arguments_and_ends_a_loop():
    core = pytest.importorskip("cuda.core")
    (device := core.Device()).set_current()
    source = 'extern "C" __global__ void grow(unsigned long long loop, float *x, float factor, int n) {}'
    grow = core.Program(source, "c++", core.ProgramOptions(arch="sm_90")).compile("cubin").get_kernel("grow")

    @cgi.emulator.kernel("grow")
    def _(loop, x, factor, n):
        x.array(n)[:] *= float(factor)
        loop.set_conditional(x.array(n)[0] < 20)

    on, staging = device.create_stream(), core.PinnedMemoryResource()
    values = np.from_dlpack(block := staging.allocate(16, stream=on)).view(np.float32)
    values[:] = 1
    builder = on.create_graph_builder().begin_building()
    body = builder.while_loop(loop := builder.create_condition(default_value=1)).begin_building()
    core.launch(body, core.LaunchConfig(grid=1, block=1), grow, loop, block, np.float32(3), np.int32(2))
    body.end_building()
    builder.end_building().complete().launch(on)
    on.sync()
    assert values.tolist() == [27, 27, 1, 1] and staging.attributes.used_mem_current == 16
