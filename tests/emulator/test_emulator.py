"""The device itself, held to what real GPUs did. All but the marked tests run on a GPU too."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.driver import graphs, kernels
from cudagraph_inspector.driver.api import entry_point, optional
from cudagraph_inspector.driver.availability import driver_version
from cudagraph_inspector.driver.executable import Executable
from cudagraph_inspector.driver.walk import GraphWalk
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import Array, check
from support import driver, recordings, settings
from support.notebook import problems, run_python

MODES = {
    name: getattr(cuda.CUstreamCaptureMode, f"CU_STREAM_CAPTURE_MODE_{name}")
    for name in ("GLOBAL", "THREAD_LOCAL", "RELAXED")
}


def in_another_thread(call):
    context, results = check(cuda.cuCtxGetCurrent()), []
    thread = threading.Thread(target=lambda: results.append((cuda.cuCtxSetCurrent(context), call())[1]))
    thread.start()
    thread.join()
    return results[0]


def wait_for_outside_event(stream, x):
    event = check(cuda.cuEventCreate(2))
    check(cuda.cuEventRecord(event, driver.side_stream()))
    return cuda.cuStreamWaitEvent(stream, event, 0)


def synchronize_captured_event(stream, x):
    event = check(cuda.cuEventCreate(2))
    check(cuda.cuEventRecord(event, stream))
    return cuda.cuEventSynchronize(event)


def finished_event():
    return check(cuda.cuEventCreate(2))


def in_thread_local_mode(call):
    check(cuda.cuThreadExchangeStreamCaptureMode(MODES["THREAD_LOCAL"]))
    return call()


# Each call, and the code that it returns in global, thread-local and relaxed mode, on a blocking stream.
CALLS = {
    "synchronize own stream": (lambda s, x: cuda.cuStreamSynchronize(s), (900, 900, 900)),
    "query own stream": (lambda s, x: cuda.cuStreamQuery(s), (900, 900, 900)),
    "synchronize another stream": (lambda s, x: cuda.cuStreamSynchronize(driver.side_stream()), (900, 900, 0)),
    "synchronize context": (lambda s, x: cuda.cuCtxSynchronize(), (900, 900, 900)),
    "synchronize captured event": (synchronize_captured_event, (907, 907, 907)),
    "query an event": (lambda s, x: cuda.cuEventQuery(finished_event()), (900, 900, 0)),
    "query an event in another thread": (
        lambda s, x: in_another_thread(lambda: cuda.cuEventQuery(finished_event())),
        (900, 0, 0),
    ),
    "wait for an event in another thread": (
        lambda s, x: in_another_thread(lambda: cuda.cuEventSynchronize(finished_event())),
        (900, 0, 0),
    ),
    "query an event as torch's watchdog does": (
        lambda s, x: in_another_thread(lambda: in_thread_local_mode(lambda: cuda.cuEventQuery(finished_event()))),
        (0, 0, 0),
    ),
    "ask for the stream's id": (lambda s, x: cuda.cuStreamGetId(s), (900, 900, 900)),
    "ask for the stream's context": (lambda s, x: cuda.cuStreamGetCtx(s), (0, 0, 0)),
    "ask for the stream's priority": (lambda s, x: cuda.cuStreamGetPriority(s), (0, 0, 0)),
    "allocate": (lambda s, x: cuda.cuMemAlloc(64), (900, 900, 0)),
    "allocate pinned": (lambda s, x: cuda.cuMemAllocHost(64), (900, 900, 0)),
    "allocate in another thread": (lambda s, x: in_another_thread(lambda: cuda.cuMemAlloc(64)), (900, 0, 0)),
    "synchronous copy": (lambda s, x: cuda.cuMemcpyDtoH(np.empty(1, "f4"), x.address, 4), (906, 906, 906)),
    "default stream": (lambda s, x: cuda.cuMemsetD8Async(x.address, 0, 4, 0), (906, 906, 906)),
    "unrelated stream": (lambda s, x: cuda.cuMemsetD8Async(x.address, 0, 4, driver.side_stream()), (0, 0, 0)),
    "outside event": (wait_for_outside_event, (905, 905, 905)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CALLS)
def test_calls_that_break_a_capture(name, mode):
    call, codes = CALLS[name]
    expected = codes[list(MODES).index(mode)]
    x, stream, _ = Array(4), check(cuda.cuStreamCreate(0)), driver.side_stream()
    check(cuda.cuStreamBeginCapture(stream, MODES[mode]))
    x.zero(stream)
    code, end_code = call(stream, x)[0], cuda.cuStreamEndCapture(stream)[0]
    assert (int(code), int(end_code)) == (expected, 901 if expected else 0)
    assert int(check(cuda.cuStreamIsCapturing(stream))) == 0
    check(cuda.cuCtxSynchronize())


@pytest.mark.parametrize("nbytes", [4096, 64 << 20])
def test_a_freed_address_comes_back_with_a_new_buffer_id(nbytes):
    key = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
    first = check(cuda.cuMemAlloc(nbytes))
    first_id = check(cuda.cuPointerGetAttribute(key, first))
    check(cuda.cuMemFree(first))
    assert int(cuda.cuPointerGetAttribute(key, first)[0]) == 1
    second = check(cuda.cuMemAlloc(nbytes))
    assert int(second) == int(first) and check(cuda.cuPointerGetAttribute(key, second)) != first_id
    check(cuda.cuMemFree(second))


@pytest.mark.parametrize(
    ("size", "work", "code"), [(1024, "fill(1.0, s)", 0), (16 << 20, "fill(1.0, s)", 700), (16 << 20, "zero(s)", 719)]
)
def test_a_freed_buffer_is_silent_if_small_and_fatal_if_large(size, work, code):
    printed = run_python(f"""
        a = Array({size})
        executable = check(cuda.cuGraphInstantiate(driver.raw_capture(lambda s: a.{work}), 0))
        del a
        results = cuda.cuGraphLaunch(executable, side), cuda.cuStreamSynchronize(side), cuda.cuMemAlloc(4)
        print(*(int(each[0]) for each in results))
    """)
    assert printed.split() == ["0", str(code), str(code)]


def test_graphs_with_allocations_have_the_drivers_limits():
    graph = driver.raw_capture(lambda stream: check(cuda.cuMemAllocAsync(4096, stream)))
    executable, stream = check(cuda.cuGraphInstantiate(graph, 0)), driver.side_stream()
    assert int(cuda.cuGraphClone(graph)[0]) == int(cuda.cuGraphInstantiate(graph, 0)[0]) == 801
    check(cuda.cuGraphLaunch(executable, stream))
    check(cuda.cuStreamSynchronize(stream))
    assert int(cuda.cuGraphLaunch(executable, stream)[0]) == 1


def test_host_functions_and_pitched_memsets_really_run():
    calls, x = [], Array(16, 0.0)
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: calls.append("called"))

    def body():
        check(cuda.cuMemsetD2D32Async(x.address, 32, 0x3F80_0000, 2, 2, cgi.stream()))
        # Not through the bindings: 12.9.4 wraps the callback in a way that crashes on its second call.
        assert not entry_point("cuLaunchHostFunc", 10000, 3)(cgi.stream(), callback, None)

    with cgi.capture(body) as graph:
        graph.replay(2)
    assert calls == ["called"] * 2
    assert np.flatnonzero(x.numpy()).tolist() == [0, 1, 8, 9]


@pytest.mark.emulator
def test_update_verdicts_match_the_gpus():
    pairs = [pair for group in ("named", "random") for pair in recordings.recorded("exec_update")[group]]
    reasons = nodes = 0
    for pair in pairs:
        before, after = (cgi.emulator.rebuild(pair[side]) for side in ("before", "after"))
        verdict = Executable(before).update(after)
        expected = pair["result"].removeprefix("CU_GRAPH_EXEC_UPDATE_").removeprefix("ERROR_")
        assert (verdict.result == "SUCCESS") == (expected == "SUCCESS"), pair["name"]
        reasons += verdict.result == expected
        blamed = [n["handle"] == pair["error_node"] for n in pair["after"]["nodes"]]
        nodes += blamed == [handle == verdict.node_handle for handle in graphs.nodes(after)]
    assert len(pairs) == 248 and reasons >= 0.98 * len(pairs) and nodes >= 0.85 * len(pairs)


@pytest.mark.emulator
def test_what_would_crash_the_driver_is_reported():
    module, x = driver.Module(), Array(4)
    graph = driver.raw_capture(lambda s, handle=module.handle: toy.launch("fill", x, 1.0, 4, stream=s, module=handle))
    del module
    assert cuda.cuGraphInstantiate(graph, 0)[0] and cuda.cuGraphGetNodes(0x1234, 0)[0]
    unloaded, made_up = cgi.emulator.take_crashes()
    assert "unloaded" in unloaded and "made-up" in made_up


@pytest.mark.emulator
def test_a_kernel_that_cannot_be_built_does_nothing_and_the_graph_says_so():
    module = check(cuda.cuModuleLoadData(b".entry mystery(.param .u32 n) { call elsewhere; }\0"))
    with cgi.capture(lambda: toy.launch("mystery", 1, module=module)) as graph:
        graph.replay()
        assert "runs nothing for `mystery` (it calls `elsewhere`)" in graph.snapshot.notes[0]


@pytest.mark.emulator
def test_a_missing_compiler_is_named(tmp_path):
    printed = run_python(
        f"""
        import os
        os.environ.update(PATH="", XDG_CACHE_HOME={str(tmp_path)!r})
        try:
            cgi.emulator.install()
        except cgi.InspectorError as error:
            print(error)
        """,
        device=False,
    )
    assert "needs a C compiler" in printed


@pytest.mark.emulator
def test_a_finalizer_that_frees_memory_in_the_middle_of_a_call_does_not_deadlock():
    printed = run_python("""
        import faulthandler, gc
        faulthandler.dump_traceback_later(20, exit=True)
        for threshold in range(1, 160):
            check(cuda.cuCtxSynchronize())
            gc.collect(0)
            garbage = [Array(4)]
            garbage.append(garbage)
            del garbage
            gc.set_threshold(threshold)
            x.fill(float(threshold))
            x.numpy()
            gc.set_threshold(700)
        print(x.numpy()[0])
    """)
    assert printed == "159.0\n"


@pytest.mark.parametrize(("source", "direction"), [("np.ones(16 << 20, 'f4')", "HtoD"), ("Array(16 << 20)", "DtoD")])
def test_a_unified_copy_keeps_its_type_and_its_direction_outlives_its_source(nb, source, direction):
    graph = nb.capture(f"x.copy_({source})")
    (node,) = graph.snapshot.nodes
    params = check(cuda.cuGraphMemcpyNodeGetParams(node["handle"]))
    assert params.srcMemoryType == params.dstMemoryType == cuda.CUmemorytype.CU_MEMORYTYPE_UNIFIED
    assert (node["direction"], problems(graph)) == (
        direction,
        ["host-buffer-gone" if "np" in source else "freed-buffer"],
    )


def test_recording_a_contexts_event_breaks_its_captures():
    stream, event = check(cuda.cuStreamCreate(1)), check(cuda.cuEventCreate(2))
    check(cuda.cuStreamBeginCapture(stream, MODES["RELAXED"]))
    recorded = optional("cuCtxRecordEvent", check(cuda.cuCtxGetCurrent()), event)
    assert recorded is None and int(cuda.cuStreamEndCapture(stream)[0]) == (901 if driver_version() >= 12050 else 0)


def test_an_unnamed_buffer_in_mapped_memory_is_as_large_as_its_mappings(nb):
    address = driver.map_memory(3)
    key = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_RANGE_SIZE
    assert check(cuda.cuPointerGetAttribute(key, address)) == 8 << 30
    nb.run(f"place = lambda: {address}")
    graph = nb.capture("cuda.cuMemsetD8Async(place(), 1, 5 << 20, cgi.stream())\ntoy.scale(x, 2.0, out=y)")
    assert graph.snapshot.buffers[0].nbytes == 6 << 20 and graph.verify().ok and problems(graph) == []


def test_a_destroyed_graph_is_not_mistaken_for_the_one_that_gets_its_handle():
    x = Array(4)
    first = driver.raw_capture(x.zero)
    with cgi.adopt(first) as graph:
        check(cuda.cuGraphDestroy(first))
        later = [driver.raw_capture(x.zero) for _ in range(8)]
        assert problems(graph) == ["graph-closed"]
    assert int(first) in map(int, later) or settings.on_gpu


def test_unloaded_code_is_not_mistaken_for_the_code_that_gets_its_handle(nb):
    nb.run("module = driver.Module()")
    graph = nb.capture("toy.launch('fill', x, 1.0, 4, module=module.handle)", "--no-retain")
    nb.run("del module\nlater = driver.Module()")
    assert problems(graph) == ["code-unloaded"]
    assert optional("cuFuncGetName", graph.snapshot.nodes[0]["function"]) or settings.on_gpu


@pytest.mark.emulator
def test_the_priorities_of_captured_streams_apply_only_with_the_flag(nb):
    """Of two writes with no order between them, the emulated device runs the urgent one first."""
    nb.run("urgent = check(cuda.cuStreamCreateWithPriority(1, -1))")
    graph = nb.capture(
        "toy.wait(urgent, cgi.stream())\ny.fill(1.0)\ny.fill(2.0, urgent)\ntoy.wait(cgi.stream(), urgent)"
    )
    graph.replay()
    assert nb.value("y") == 1
    check(cuda.cuGraphLaunch(check(cuda.cuGraphInstantiate(driver.handle_of(graph), 0)), 0))
    assert nb.value("y") == 2


@pytest.mark.emulator
def test_no_timed_launch_is_an_executables_first_upload(nb, monkeypatch):
    def is_warm(executable):
        # torch launches an empty graph to advance its generator.
        return executable.is_uploaded or not executable.graph.nodes

    was_warm, kind = [], cgi.emulator.executables.Executable
    monkeypatch.setattr(kind, "check_can_launch", lambda executable: was_warm.append(is_warm(executable)))
    graph = nb.capture("y.zero()")
    graph.replay()
    graph.profile(1)
    assert len(was_warm) > 3 and all(was_warm)


@pytest.mark.emulator
def test_whether_cuda_still_works_is_asked_and_not_read_off_the_error():
    printed = run_python("""
        cgi.emulator.kernel("relu")(lambda *arguments: 1 / 0)
        try:
            cgi.capture(lambda: toy.relu(x, out=y)).replay()
        except cgi.ReplayError as error:
            print(error.code, error)
        cgi.emulator.take_crashes()
    """)
    assert printed.startswith("999") and "unusable" in printed and "still works" not in printed


def fork(origin):
    stream = check(cuda.cuStreamCreate(1))
    toy.wait(stream, origin)
    return stream


def set_frontier(stream, *nodes):
    handles = (ctypes.c_uint64 * len(nodes))(*map(int, nodes))
    assert not entry_point("cuStreamUpdateCaptureDependencies", 11030, 4)(int(stream), handles, len(nodes), 1)


def add_by_hand(stream):
    """An event-record node after the stream's work, as NCCL adds one."""
    _, _, graph, last, *_ = check(cuda.cuStreamGetCaptureInfo(stream))
    return check(cuda.cuGraphAddEventRecordNode(graph, last, len(last), check(cuda.cuEventCreate(2))))


# What follows a memset on the capture's own stream and on a forked one, and what ending the capture then returns.
ENDINGS = {
    "nothing": (lambda own, side: None, 904),
    "a join": (lambda own, side: toy.wait(own, side), 0),
    "a join and a node by hand": (lambda own, side: (toy.wait(own, side), add_by_hand(own)), 0),
    "NCCL's node": (lambda own, side: (toy.wait(own, side), set_frontier(side, add_by_hand(own))), 0),
    "a node by hand and no join": (lambda own, side: add_by_hand(side), 904),
    "a join through a node by hand": (lambda own, side: set_frontier(own, add_by_hand(side)), 0),
    "dropping the dependency": (lambda own, side: set_frontier(side), 0),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_only_captured_work_has_to_be_joined(name):
    ending, code = ENDINGS[name]
    x, stream = Array(4), check(cuda.cuStreamCreate(1))
    check(cuda.cuStreamBeginCapture(stream, MODES["RELAXED"]))
    x.zero(stream)
    x.zero(side := fork(stream))
    ending(stream, side)
    assert int(cuda.cuStreamEndCapture(stream)[0]) == code


@pytest.mark.parametrize("last", ["graph", "clone", "parent", "executable", "launch"])
def test_a_user_object_lasts_as_long_as_any_copy_or_launch_of_its_graph(nb, last):
    released, may_go_on = threading.Event(), threading.Event()
    destructor = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: released.set())
    hold_up = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: may_go_on.wait(60))
    graph, parent, user_object = check(cuda.cuGraphCreate(0)), check(cuda.cuGraphCreate(0)), ctypes.c_uint64()
    host = cuda.CUDA_HOST_NODE_PARAMS()
    host.fn = ctypes.cast(hold_up, ctypes.c_void_p).value
    check(cuda.cuGraphAddHostNode(graph, [], 0, host))
    assert not entry_point("cuUserObjectCreate", 11030, 5)(ctypes.byref(user_object), 1, destructor, 1, 1)
    check(cuda.cuGraphRetainUserObject(graph, cuda.CUuserObject(user_object.value), 1, 1))
    check(cuda.cuGraphAddChildGraphNode(parent, [], 0, graph))
    clone, executable = check(cuda.cuGraphClone(graph)), check(cuda.cuGraphInstantiate(graph, 0))
    check(cuda.cuGraphLaunch(executable, nb["side"]))
    ends = {
        "launch": lambda: may_go_on.set() or cuda.cuStreamSynchronize(nb["side"]),
        "graph": lambda: cuda.cuGraphDestroy(graph),
        "clone": lambda: cuda.cuGraphDestroy(clone),
        "parent": lambda: cuda.cuGraphDestroy(parent),
        "executable": lambda: cuda.cuGraphExecDestroy(executable),
    }
    for name in sorted(ends, key=lambda each: each == last):
        assert not released.is_set()
        check(ends[name]())
    assert released.wait(60)


@pytest.mark.emulator
@pytest.mark.parametrize("name", ["SIGALRM", "SIGTERM", "SIGUSR1"])
def test_a_signal_handlers_exception_arrives_as_it_is_and_once(name):
    printed = run_python(f"""
        import os, signal, threading
        class Late(RuntimeError):
            pass
        def late(*_):
            calls.append(1)
            raise Late
        calls, arrived, (wakeups, wake) = [], 0, os.pipe2(os.O_NONBLOCK)
        signal.signal(signal.{name}, late), signal.set_wakeup_fd(wake)
        for trial in range(100):
            timer = threading.Timer(0.001 + trial * 1e-5, os.kill, (os.getpid(), signal.{name}))
            go = threading.Lock()
            go.acquire()
            sender = threading.Thread(target=lambda: (go.acquire(), timer.run()))
            sender.start()
            try:
                go.release()
                for _ in range(20_000):
                    x.fill(1.0), check(cuda.cuCtxSynchronize())
            except Late:
                arrived += 1
            sender.join()
        print(arrived, len(calls), len(os.read(wakeups, 1000)), signal.getsignal(signal.{name}) is late)
    """)
    assert printed.split() == ["100", "100", "100", "True"]


@pytest.mark.emulator
def test_a_kernel_that_computes_nothing_outside_a_graph_is_a_gap():
    module = check(cuda.cuModuleLoadData(b".version 8.0 .entry mystery(.param .u32 n) { wgmma.fence.sync.aligned; }\0"))
    with cgi.watch() as watch:
        toy.launch("mystery", 1, module=module)
        check(cuda.cuCtxSynchronize())
    (gap,) = watch.findings.omissions
    assert gap.kind == "uncomputed-kernel" and "`mystery` (it uses the PTX instruction `wgmma.fence" in gap.message


def test_the_inspectors_own_questions_leave_a_capture_whole():
    printed = run_python("""
        import threading
        from cudagraph_inspector.driver import streams
        event, found = streams.TimedEvent(), []
        def ask(stream):
            with streams.context_of(stream).current():
                found.append(event.is_done())
        def in_thread(stream):
            (thread := threading.Thread(target=ask, args=[stream])).start()
            thread.join()
        driver.raw_capture(in_thread, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL, blocking=True)
        print(found)
    """)
    assert printed == "[True]\n"


def test_a_launch_blocks_once_the_queue_is_full():
    x, stream, launched, may_go_on = Array(4), toy.new_stream(), [], threading.Event()
    hold_up = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: may_go_on.wait(60))
    assert not entry_point("cuLaunchHostFunc", 10000, 3)(int(stream), hold_up, None)
    context = check(cuda.cuCtxGetCurrent())

    def launch_many():
        check(cuda.cuCtxSetCurrent(context))
        for count in range(3000):
            x.fill(1.0, stream)
            launched.append(count)

    (thread := threading.Thread(target=launch_many)).start()
    before = -1
    while before < (before := len(launched)) or before < 100:
        thread.join(0.3)
    may_go_on.set()
    thread.join()
    check(cuda.cuStreamSynchronize(stream))
    assert before < len(launched) == 3000


def test_code_is_not_taken_for_unloaded_in_a_thread_with_no_context():
    x = Array(4)
    graph = driver.raw_capture(lambda stream: x.fill(1.0, stream))
    functions = GraphWalk(int(graph)).functions
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(kernels.unloaded_among, functions).result() == set()
        moved = {handle: function._replace(module=1) for handle, function in functions.items()}
        assert pool.submit(kernels.unloaded_among, moved).result() == set(functions)
        assert not int(pool.submit(cuda.cuCtxGetCurrent).result()[1])


def test_a_graphs_event_nodes_order_other_work_and_are_timed():
    x, y, may_go_on = Array(4, 0.0), Array(4, 0.0), threading.Event()
    hold_up = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: may_go_on.wait(60))
    start, ready = (check(cuda.cuEventCreate(0)) for _ in range(2))

    def produce(stream):
        check(cuda.cuEventRecordWithFlags(start, stream, 1))
        assert not entry_point("cuLaunchHostFunc", 10000, 3)(int(stream), hold_up, None)
        x.fill(3.0, stream)
        check(cuda.cuEventRecordWithFlags(ready, stream, 1))

    def consume(stream):
        check(cuda.cuStreamWaitEvent(stream, ready, 1))
        y.copy_(x, stream)

    executables = [check(cuda.cuGraphInstantiate(driver.raw_capture(body), 0)) for body in (produce, consume)]
    streams = toy.new_stream(), toy.new_stream()
    for executable, stream in zip(executables, streams, strict=True):
        check(cuda.cuGraphLaunch(executable, stream))
    time.sleep(0.05)
    pending = [int(cuda.cuEventQuery(ready)[0]), int(cuda.cuStreamQuery(streams[1])[0])]
    may_go_on.set()
    check(cuda.cuStreamSynchronize(streams[1]))
    assert pending == [600, 600] and y.numpy()[0] == 3 and check(cuda.cuEventElapsedTime(start, ready)) > 0


def test_an_empty_allocation_is_no_node_and_a_graphs_memory_is_counted_until_it_is_trimmed():
    def reserved():
        attribute = cuda.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
        return int(check(cuda.cuDeviceGetGraphMemAttribute(0, attribute)))

    def body(stream):
        for nbytes in (0, 64 << 20):
            check(cuda.cuMemFreeAsync(check(cuda.cuMemAllocAsync(nbytes, stream)), stream))

    check(cuda.cuDeviceGraphMemTrim(0))
    before, graph = reserved(), driver.raw_capture(body)
    assert len(GraphWalk(int(graph)).graph) == 2
    check(cuda.cuGraphLaunch(check(cuda.cuGraphInstantiate(graph, 0)), driver.side_stream()))
    check(cuda.cuStreamSynchronize(driver.side_stream()))
    assert reserved() >= before + (64 << 20)
    check(cuda.cuDeviceGraphMemTrim(0))
    assert reserved() == before


@pytest.mark.parametrize(("is_own", "bodies", "code"), [(True, 1, 0), (False, 1, 1), (True, 0, 1), (True, 2, 1)])
def test_a_loop_needs_one_body_and_a_handle_of_its_own_graph(is_own, bodies, code):
    graph, other = (check(cuda.cuGraphCreate(0)) for _ in range(2))
    params, context = cuda.CUgraphNodeParams(), check(cuda.cuCtxGetCurrent())
    params.type = cuda.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    params.conditional.handle = check(cuda.cuGraphConditionalHandleCreate(graph if is_own else other, context, 0, 0))
    params.conditional.type = cuda.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    params.conditional.size, params.conditional.ctx = bodies, context
    node = ctypes.c_uint64()
    assert entry_point("cuGraphAddNode", 12030, 6)(ctypes.addressof(node), int(graph), 0, 0, 0, params.getPtr()) == code


def test_a_module_file_that_is_missing_has_its_own_code(tmp_path):
    assert cuda.cuModuleLoad(bytes(tmp_path / "missing.ptx"))[0] == cuda.CUresult.CUDA_ERROR_FILE_NOT_FOUND
