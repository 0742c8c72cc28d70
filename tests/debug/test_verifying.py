"""A watch that verifies harms nothing, and compares the right values."""

import gc

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.debug import saved_state

pytestmark = pytest.mark.libraries

EAGER_ONLY = """
    import concurrent.futures, json, logging, os, queue, socket, subprocess, threading
    {setup}
    def step(t):
        if not torch.cuda.is_current_stream_capturing():
            try:
                {action}
            except Exception:
                pass
        return t * 2
    x, graph = torch.ones(4).cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = step(x)
    graph.replay()
    print({check})
"""
# What is set up, what the rerun would do, a word of the gap, and what is true if it did not happen.
HARM = [
    ("", "torch.save(t, 'weights.pt')", "write a file", "not os.path.exists('weights.pt')"),
    ("open('old', 'w').close()", "os.remove('old')", "write a file", "os.path.exists('old')"),
    ("file = open('log', 'w')", "file.write('step')", "write a file", "not (file.tell() or file.close())"),
    ("file = open('log', 'w')", "json.dump(1, file)", "write a file", "not (file.tell() or file.close())"),
    ("a, b = socket.socketpair()", "a.sendall(b'x')", "send", "not (a.close() or b.recv(1) or b.close())"),
    ("", "subprocess.run(['touch', 'ran'])", "start", "not os.path.exists('ran')"),
    ("ran = threading.Event()", "threading.Thread(target=ran.set).start()", "start", "not ran.is_set()"),
    ("ids = iter(range(9))", "next(ids)", "use up a part of `ids`", "next(ids) == 0"),
    ("ids = (i for i in range(9))", "[i for i in ids]", "use up a part of `ids`", "next(ids) == 0"),
    ("never = threading.Event()", "never.wait()", "wait for another", "True"),
    ("(slots := threading.Semaphore()).acquire()", "slots.acquire()", "lock that is held", "True"),
]  # fmt: skip


@pytest.mark.parametrize(("setup", "action", "word", "check"), HARM, ids=[row[1] for row in HARM])
def test_a_rerun_that_would_do_harm_is_stopped_and_is_a_gap(watched, setup, action, word, check):
    printed, watch = watched(EAGER_ONLY.format(setup=setup, action=action, check=check), verify=True)
    (gap,) = watch.findings.omissions
    assert printed.startswith("True") and word in gap.message and "script0.py:8" in gap.message and not watch.findings


@pytest.mark.parametrize(
    ("setup", "action"),
    [
        ("(log := logging.Logger('app')).addHandler(logging.FileHandler('log', delay=True))", "log.warning('step')"),
        ("lock = threading.Lock()", "lock.acquire(); lock.release(); print('step')"),
        ("(lock := threading.RLock()).acquire()", "lock.acquire(); lock.release()"),
    ],
)
def test_logging_printing_and_a_free_lock_are_allowed(watched, setup, action):
    _, watch = watched(EAGER_ONLY.format(setup=setup, action=action, check="True"), verify=True)
    assert watch.summary().compared == 1 and not watch.findings.omissions


def test_what_the_rerun_assigned_is_put_back_beside_a_busy_thread_whose_own_work_stays(watched):
    program = """
        import threading, time
        class Server:
            def __init__(self):
                self.x, self.graph, self.outputs, self.beats, self.on = torch.ones(4).cuda(), torch.cuda.CUDAGraph(), [], [], True
                with torch.cuda.graph(self.graph):
                    self.y = self.x * 2
                    self.outputs.append(self.y)
            def beat(self):
                for count in range(10**6):
                    self.beats.append(count), self.y, self.outputs, time.sleep(0.001)
                    if not self.on:
                        return
        server = Server()
        y, thread = server.y, threading.Thread(target=server.beat)
        thread.start()
        for _ in range(4):
            server.graph.replay()
        server.on = False
        thread.join()
        print(server.y is y, len(server.outputs), server.beats == list(range(len(server.beats))))
    """  # noqa: E501
    printed, watch = watched(program, verify=True)
    assert printed.split() == ["True", "1", "True"] and not watch.findings
    assert watch.summary().compared == 4, watch.summary()


def test_a_queue_and_an_iterator_that_the_captured_code_never_meets_do_not_keep_it_from_being_compared(watched):
    program = """
        import itertools, queue
        class Engine:
            def __init__(self):
                self.x, self.requests, self.ids = torch.ones(4).cuda(), queue.Queue(), itertools.count()
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    self.y = self.x * 2
                graph.replay()
        Engine()
    """
    assert watched(program, verify=True)[1].summary().compared == 1


HIDDEN = """
    hidden, x, graph = bytearray(1000), torch.arange(4.0).cuda(), torch.cuda.CUDAGraph()
    def forward():
        {body}
    with torch.cuda.graph(graph):
        out = forward()
    hidden[0] = CHANGE
    graph.replay()
"""


@pytest.mark.parametrize(
    "body",
    [
        "a, b = x * 2, x * 3; return (b, a) if hidden[0] else (a, b)",
        "return x.long().masked_fill(x > 3 - 2 * hidden[0], -1)",
        "out = torch.empty(8, device='cuda'); out[:4] = x + hidden[0]; return out",
        "y = x * 2; return y.relu_().neg() if hidden[0] else y",
    ],
)
def test_a_change_that_no_guard_sees_differs_and_no_change_does_not(watched, body):
    _, watch = watched(HIDDEN.format(body=body), verify=True, CHANGE=1)
    assert [finding.rule for finding in watch.findings] == ["differs-from-eager"]
    _, watch = watched(HIDDEN.format(body=body), verify=True, CHANGE=0)
    assert not watch.findings and watch.summary().compared == 1


def test_the_trace_clears_a_changed_value_that_launches_the_same_work_until_it_does_not(watched):
    program = """
        limit, x, graph = 5, torch.arange(4.0).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = x * min(limit, 2)
        for step in range(12):
            limit = 9 if step < 10 else LAST
            graph.replay()
    """
    assert [finding.rule for finding in watched(program, LAST=9)[1].findings] == ["frozen-value"]
    assert not watched(program, verify=True, LAST=9)[1].findings
    assert {f.rule for f in watched(program, verify=True, LAST=1)[1].findings} == {"frozen-value", "differs-from-eager"}


def test_verify_names_the_first_operator_and_blames_only_what_feeds_it(nb, torch):
    nb.run("""
        model, x = torch.nn.Sequential(torch.nn.Linear(4, 2)).cuda(), torch.ones(3, 4).cuda()
        optimizer, old = torch.optim.SGD(model.parameters(), 0.125), x
    """)
    graph = nb.capture(
        "optimizer.zero_grad()\nlogits = model(x)\nlogits.sum().backward()\noptimizer.step()", "--warmup 1"
    )
    nb.run("optimizer.param_groups[0]['lr'] = 0.5\nx = x * 2")
    result = graph.verify()
    assert (result.first_operator[0], result.first_module) == ("aten.addmm", "model[0]")
    assert (result.finding.rule, result.finding.subject) == ("rebound-variable", "x")


def test_weights_that_do_not_fit_are_not_copied_and_are_never_written(torch, monkeypatch):
    weights, x, is_harmful = torch.ones(1 << 20).cuda(), torch.ones(4).cuda(), []

    def step():
        if is_harmful:
            weights.zero_()
        return x * weights[:4]

    graph = cgi.capture(step)
    monkeypatch.setattr(saved_state, "available_bytes", lambda: 3 << 20)
    assert graph.verify().ok
    is_harmful.append(True)
    with pytest.raises(cgi.InspectorError, match="would write `weights`"):
        graph.verify()
    assert weights.all()


def test_a_containers_limit_counts_before_the_machines_memory(tmp_path, monkeypatch):
    for name, text in {"memory.max": "5000", "memory.current": "3000", "memory.stat": "inactive_file 500"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(saved_state, "CGROUP", tmp_path)
    assert saved_state.available_bytes() == 2500
    (tmp_path / "memory.max").write_text("max")
    assert saved_state.available_bytes() > 1 << 20


def test_float32_gradients_may_differ_by_a_rounding_of_the_narrowest_type(torch):
    layer, x, hidden = torch.nn.Linear(8, 8).cuda(), torch.ones(4, 8).cuda(), bytearray(1000)

    def step():
        layer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = layer(x).float().sum()
        (loss * (1 + hidden[0] / 128)).backward()

    graph = cgi.capture(step, warmup=1)
    hidden[0] = 1
    assert graph.verify().ok
    hidden[0] = 16
    assert not graph.verify().ok


def test_verifying_leaves_no_view_for_the_collector_to_free(torch):
    x = torch.ones(4).cuda()
    with cgi.watch(verify=True) as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = x * 2
        storage = y.untyped_storage()._cdata
        gc.collect(), gc.disable()
        try:
            before = torch._C._storage_Use_Count(storage)
            graph.replay()
            assert torch._C._storage_Use_Count(storage) == before and watch.summary().compared
        finally:
            gc.enable()


@pytest.mark.libraries
def test_verify_finds_the_layer_where_a_language_model_parts_from_eager(torch):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=32, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    model, ids = transformers.GPT2Model(config).cuda().eval().requires_grad_(False), torch.arange(4)[None].cuda()
    with cgi.capture(lambda: model(ids, use_cache=False)[0], warmup=1) as graph:
        (node,) = graph.disable("model.h[1].mlp.c_fc").nodes
        result = graph.verify(replays=1)
    assert result.first_module == "model.h[1].mlp.c_fc" and min(n for n, gap in result.by_node.items() if gap) == node


@pytest.mark.libraries
@pytest.mark.parametrize(("cell", "first"), [("y = x * 2 + mask", 2), ("z = x + mask\ny = z * 2", 3)])
def test_verify_blames_a_captures_own_way_to_a_result_only_if_that_differs(nb, torch, cell, first):
    nb.run("capturing, shift = torch.cuda.is_current_stream_capturing, torch.zeros_like(x)")
    detour = "mask = shift.neg().sinh() if capturing() else torch.zeros_like(x)\n"
    graph = nb.capture(detour + cell)
    graph.edit(first, "other", 3)
    assert graph.verify().first_operator == ("aten.mul", first)
    graph.undo()
    nb.run("shift += 1")
    assert graph.verify().first_operator == ("aten.neg", 0)


def test_a_cupy_capture_that_makes_an_array_is_compared(cupy):
    x, stream = cupy.ones(4, "f"), cupy.cuda.Stream()
    with cgi.watch(verify=True) as watch, stream:
        x * 2
        stream.begin_capture()
        y = x * 2
        graph = stream.end_capture()
        graph.launch(stream)
    assert not watch.findings and watch.summary().compared and y.tolist() == [2] * 4
