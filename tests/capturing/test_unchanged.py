"""The graph that is shown is the user's own, and their tools and other work go on."""

import concurrent.futures
import random
import sys
import threading

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.driver.walk import GraphWalk
from cudagraph_inspector.examples import toy
from support.notebook import run_python

PROGRAMS = """
w[rows].sum() | w.prod(1) | w.cumprod(1) | w.cumsum(0) | w.gather(0, rows[:, None]) | w.masked_fill(w > 1, 0)
w.index_select(0, rows) | w.index_add(0, rows, w) | w.scatter(0, rows[:, None], 1.0) | w.amax(1) | w.max(1).values
w.sort(1).values | w.topk(2).values | w.var(1) | w.norm() | w.logsumexp(1) | w @ w.T | torch.einsum("ab,cb", w, w)
F.linear(w, w, w[:, 0]) | F.layer_norm(w, (8,)) | F.softmax(w, 1) | F.gelu(w) | F.dropout(w) | F.embedding(rows, w)
F.cross_entropy(w, rows) | F.pad(w, (1, 1)) | F.max_pool1d(w[None], 2) | F.conv1d(w[None], w[:, :, None][:2, :4])
torch.cat([w, w]) | w.repeat(2, 1) | w.flip(0) | w.roll(1) | w.tril() | w.diagonal() * 2 | w.unfold(1, 2, 2) * 2
w.clamp(0, 1) | w.where(w > 1, 0) | w**2 | 2**w | w.to(torch.bfloat16) | w.T.contiguous() | w[w > 1]
w.nonzero() + w.sum() | w.unique() | w * w.sum().item() | w.as_subclass(Image) * 2
w + torch.ones(8, device="cuda") | w * torch.tensor(2.0) | w + torch.arange(8, device="cuda")
torch.vmap(torch.sin)(w) | torch.func.grad(lambda t: t.sin().sum())(w) | torch._foreach_mul([w, w], 2)[1]
"""


def outcome(make):
    try:
        return [(node["kind"], node.get("symbol"), node.get("grid")) for _, node in make().nodes(data=True)]
    except (RuntimeError, cgi.InspectorError):
        return "does not capture"


@pytest.mark.libraries
def test_operators_make_the_same_graph_watched_unwatched_and_under_torch(torch):
    """torch's own failures go last, in a process of their own, since it cannot recover from one."""
    names = {"torch": torch, "F": torch.nn.functional, "Image": type("Image", (torch.Tensor,), {})}
    names |= {"w": (torch.rand(4, 8) * 2).cuda().requires_grad_(), "rows": torch.tensor([0, 2, 1, 1]).cuda()}
    refused = []
    for text in (each.strip() for line in PROGRAMS.strip().splitlines() for each in line.split(" | ")):
        for code in (text, f"torch.autograd.grad(({text}).sum(), w)"):
            function = eval(f"lambda: {code}", names)
            watched, plain = (outcome(lambda: cgi.capture(function, ops=ops).graph) for ops in (True, False))  # noqa: B023
            assert watched == plain, code
            if plain == "does not capture":
                refused.append(code)
                continue
            with torch.cuda.graph(own := torch.cuda.CUDAGraph(keep_graph=True)):
                function()
            assert outcome(lambda: GraphWalk(own.raw_cuda_graph()).graph) == plain, code  # noqa: B023
    assert 8 <= len(refused) <= 16, refused
    script = f"""
        import os, torch, torch.nn.functional as F
        w, rows = (torch.rand(4, 8) * 2).cuda().requires_grad_(), torch.tensor([0, 2, 1, 1]).cuda()
        for code in {refused!r}:
            stream = torch.cuda.Stream()
            with torch.cuda.stream(stream):
                check(cuda.cuStreamBeginCapture(stream.cuda_stream, cuda.CUstreamCaptureMode(2)))
                try:
                    eval(code)
                    failed = False
                except RuntimeError:
                    failed = True
                print(code, failed or bool(cuda.cuStreamIsCapturing(stream.cuda_stream)[1] == 2))
                cuda.cuStreamEndCapture(stream.cuda_stream)
    """
    assert run_python(script).splitlines() == [f"{code} True" for code in refused]


@pytest.mark.libraries
@pytest.mark.parametrize(
    ("making", "using"),
    [
        ("torch.eye(4).cuda().to_sparse()", "t.values() * 2"),
        ("torch.nested.nested_tensor_from_jagged(x.view(64, 4) + 1, torch.tensor([0, 9, 64]).cuda())", "t * 2"),
        ("torch.ones(1).cuda(); t.copy = x + 1", "t.copy * 2"),
    ],
)
def test_tensors_inside_tensors_have_memory_and_names(nb, torch, making, using):
    nb.run(f"t = {making}")
    assert any(buffer.name.startswith("t.") for buffer in nb.capture(f"out = {using}").snapshot.buffers)


@pytest.mark.libraries
def test_compiled_code_is_not_compiled_again(torch):
    compilations = []
    function = torch.compile(lambda t: t.sin() + 1, backend=lambda graph, inputs: compilations.append(1) or graph)
    function(x := torch.ones(4).cuda())
    assert len(cgi.capture(lambda: function(x)).graph) == 2 and compilations == [1]


@pytest.mark.libraries
def test_a_users_cupy_allocator_is_the_one_that_allocates(nb, cupy):
    sizes, pool = [], cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(lambda size: sizes.append(size) or pool.malloc(size)):
        nb.capture("v = u * 2")
    assert sizes == [1024]


@pytest.mark.libraries
def test_another_threads_operators_go_on_through_captures(torch):
    x, stop = torch.ones(4).cuda(), threading.Event()

    def work():
        total = torch.zeros(64)
        while not stop.is_set():
            total = (total * 1).add(1)
        return total[0].item()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = pool.submit(work)
        try:
            for _ in range(15):
                cgi.capture(lambda: x * 2).close()
        finally:
            stop.set()
        assert running.result() > 0


def test_a_tracer_hears_the_lines_of_a_capture():
    x, y, heard, previous = toy.Array(8, 1.0), toy.Array(8), [], sys.gettrace()

    def step():
        toy.scale(x, 2.0, out=y)
        toy.scale(y, 2.0, out=x)

    def trace(frame, event, argument):
        heard.extend([frame.f_lineno] if event == "line" else [])
        return trace if frame.f_code is step.__code__ else None

    sys.settrace(trace)
    try:
        graph, after = cgi.capture(step), sys.gettrace()
    finally:
        sys.settrace(previous)
    assert after is trace and heard == [node["line"] for node in graph.snapshot.nodes] and len(heard) == 2


@pytest.mark.libraries
@pytest.mark.parametrize(
    "action", ["g.replay()", "g.read('x')", "g.verify()", "g.update()", "cgi.capture(lambda: x + 1)"]
)
def test_nothing_of_ours_breaks_the_users_own_capture(nb, torch, action):
    nb.capture("out = x * 2")
    with torch.cuda.graph(own := torch.cuda.CUDAGraph()):
        result = nb["x"] + 1
        with pytest.raises(cgi.InspectorError, match="capture is running"):
            eval(action, nb.shell.user_ns)
    own.replay()
    assert result.sum().item() == 512


@pytest.mark.emulator
@pytest.mark.parametrize("library", ["toy", pytest.param("torch", marks=pytest.mark.libraries)])
def test_the_emulator_survives_interrupts_and_endless_recursion(library):
    work, value = {
        "toy": ("toy.scale(x, 2.0, out=y)", "y.numpy()[0]"),
        "torch": ("out = torch.ones(4, device='cuda') * 2", "out[0].item()"),
    }[library]
    delays = [random.Random(seed).uniform(1e-4, 3e-3) for seed in range(150)]
    script = f"""
        import signal
        {"import torch" if library == "torch" else ""}
        def work():
            {work}
            return {value}
        def endless():
            return work() + endless()
        work()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in {delays}:
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    work()
            except KeyboardInterrupt:
                pass
        try:
            endless()
        except RecursionError:
            print(work())
    """
    assert run_python(script, interrupted=True).strip() == "2.0"
