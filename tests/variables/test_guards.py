"""What is guarded, whose a name is, and what the shadow memory hears of. Each program has a wrong and a right form."""

import pytest

import cudagraph_inspector as cgi

pytestmark = pytest.mark.libraries

PRELUDE = """
import functools, types
x = torch.ones(8, device="cuda")
def capture(function, *arguments):
    function(*arguments)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        return graph, function(*arguments)
"""
# By what it is about: the rule, the subject, and the program.
PROGRAMS = {
    "a module that leads back to itself, given to a library": ("rebound-variable", "model.weight", """
model = torch.nn.Linear(8, 8).cuda()
vars(model)["parent"] = model
graph, y = capture(lambda: model.eval()(x))
old, model.weight = model.weight, torch.nn.Parameter(model.weight + 1) if BAD else model.weight
graph.replay()
"""),
    "a function with no source, in a branch that is not taken": ("frozen-value", "gain", """
gain = 2
exec(compile("def read():\\n    print(end='')\\n    return gain", "generated.py", "exec"))
graph, y = capture(lambda: x * (read() if x.is_cuda else 0) + (read() if x.is_meta else 0))
gain = 3 if BAD else 2
graph.replay()
"""),
    "a context that a function hands out": ("frozen-value", "context.scale", """
context = types.SimpleNamespace(scale=2, step=0)
def current(): return context
graph, y = capture(lambda: x * current().scale)
context = types.SimpleNamespace(scale=3 if BAD else 2, step=1)
graph.replay()
"""),
    "a branch with a recursion on lists that it builds": ("frozen-value", "nested", """
def leaves(items):
    for item in items:
        if isinstance(item, tuple):
            leaves([item[0]])
def forward():
    if nested:
        leaves([1])
        return x * 2
    return x * 3
nested = False
graph, y = capture(forward)
nested = BAD
graph.replay()
"""),
    "an argument that is only logged, beside one that is not": ("frozen-value", "gain", """
def forward(t, gain, step):
    print("step", step)
    return t * gain
gain, step = 2, 0
graph, y = capture(lambda: forward(x, step=step, gain=gain))
gain, step = gain + BAD, 1
graph.replay()
"""),
    "a branch that decides a number, beside one that decides a label": ("frozen-value", "boost", """
boost = verbose = False
def forward():
    gain, label = 1, ""
    if boost:
        gain = 2
    if verbose:
        label = "loud"
    print(label)
    return x * gain
graph, y = capture(forward)
boost, verbose = BAD, True
graph.replay()
"""),
    "the backward pass of an autograd function": ("frozen-value", "slope", """
class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t): return t * 1
    @staticmethod
    def backward(ctx, gradient): return gradient * slope
slope, w = -1.0, torch.ones(8, device="cuda", requires_grad=True)
graph, y = capture(lambda: torch.autograd.grad(Reverse.apply(w).sum(), w))
slope = -2.0 if BAD else -1.0
graph.replay()
"""),
    "a parameter of a call that captures lazily, beside its key": ("frozen-value", "scale", """
graphs = {}
def run(rows, scale):
    if rows not in graphs:
        graphs[rows] = capture(lambda: x[:rows] * scale)
    graphs[rows][0].replay()
run(2, 1.0), run(4, 2.0), run(2, 2.0 if BAD else 1.0)
"""),
    "a setting beside the key that a graph is stored under": ("frozen-value", "scale", """
graphs, rows, scale = {}, 2, 2
graphs[rows] = capture(lambda: x[:rows] * scale)
rows, scale = 4, scale + BAD
graphs[rows] = capture(lambda: x[:rows] * scale)
graphs[2][0].replay()
"""),
    "a loop's variable, inside the loop and after it": ("frozen-value", "scale", """
graphs = []
for scale in (1, 2, 3):
    graphs.append(capture(lambda: x * scale))
    graphs[0 if BAD else -1][0].replay()
for graph, y in graphs:
    graph.replay()
"""),
    "another view at the same address, where a shorter batch is only padded": ("frozen-value", "w", """
w = x.view(2, 4)[:, :2]
graph, y = capture(lambda: w * 2)
w = w.t() if BAD else w[:1]
graph.replay()
"""),
    "an object that `or` chooses": ("frozen-value", "given.scale", """
given, default = types.SimpleNamespace(scale=2), types.SimpleNamespace(scale=1)
graph, y = capture(lambda: x * (given or default).scale)
(given if BAD else default).scale = 5
graph.replay()
"""),
    "a custom operator's tensor from a context": ("rebound-variable", "context.bias", """
context, library = types.SimpleNamespace(bias=x * 2), torch.library.Library("guarded", "DEF")
library.define("shift(Tensor t) -> Tensor")
library.impl("shift", lambda t: t + context.bias, "CUDA")
graph, y = capture(lambda: torch.ops.guarded.shift(x))
old = context.bias
context.bias = old + 1 if BAD else old.add_(1)
graph.replay()
library._destroy()
"""),
    "a name that has moved while a Triton kernel refills its array": ("rebound-variable", "x", """
from support.triton_kernels import copy
graph, y = capture(lambda: x * 2)
static = x
for step in range(3):
    x = torch.full((8,), step + 2.0, device="cuda")
    copy[(1,)](x, x.clone() if BAD else static, 8)
    graph.replay()
"""),
    "the best result so far, which is the output itself": ("aliased-output", "best", """
graph, y = capture(lambda: x * 2)
best = None
for step in range(6):
    graph.replay()
    if step == 2:
        best = y if BAD else y.clone()
print(best.sum())
"""),
    "two results of a runner, read one after the other": ("aliased-output", "first", """
graph, y = capture(lambda: x * 2)
def run():
    graph.replay()
    return y[:4]
first = run() if BAD else run().clone()
second = run()
print(second.sum())
print(first.sum())
"""),
    "a view that is made once, beside one that is kept": ("aliased-output", "kept", """
graph, y = capture(lambda: x * 2)
graph.replay()
head, kept = y[:2], y[2:] if BAD else y[2:].clone()
for step in range(4):
    graph.replay()
    print(head.sum())
print(kept.sum())
"""),
    "the wait that `.item()` makes": ("unordered-replay", "x", """
graph, y = capture(lambda: x * 2)
with torch.cuda.stream(torch.cuda.Stream()):
    graph.replay()
    y.sum() if BAD else y.sum().item()
x.zero_()
"""),
    "the waits of torch.Stream and torch.Event": ("unordered-replay", "x", """
graph, y = capture(lambda: x * 2)
with torch.Stream("cuda") as side:
    graph.replay()
    done = side.record_event()
if not BAD:
    torch.accelerator.current_stream().wait_event(done)
x.zero_()
"""),
    "a thread that refills an input while another captures": ("unordered-replay", "x", """
import threading
graph, y = capture(lambda: x * 2)
side, other = torch.cuda.Stream(), torch.ones(4, device="cuda")
def race():
    graph.replay()
    if not BAD:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.zero_()
with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
    z = other * 2
    (thread := threading.Thread(target=race)).start()
    thread.join()
"""),
}  # fmt: skip


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_wrong_form_is_named_and_the_right_one_is_clean(watched, name):
    rule, subject, program = PROGRAMS[name]
    faults = watched(PRELUDE + program, BAD=True)[1].findings.faults
    assert [(finding.rule, finding.subject) for finding in faults] == [(rule, subject)]
    assert not watched(PRELUDE + program, BAD=False)[1].findings.faults


def test_the_magic_and_the_watch_give_one_verdict(nb, torch):
    nb.run("import cudagraph_inspector as cgi\ncalls, gain, modes = 0, 2, {}")
    body = "calls += 1\nz = x * gain * modes.get('boost', 1)"
    own = nb.capture(body)
    with cgi.watch() as watch:
        nb.run("with torch.cuda.graph(theirs := torch.cuda.CUDAGraph()):\n    " + body.replace("\n", "\n    "))
        nb.run("calls, modes['boost'] = 9, 3\ntheirs.replay()")
    verdicts = (
        [(finding.rule, finding.subject) for finding in found.faults] for found in (own.validate(), watch.findings)
    )
    assert list(verdicts) == [[("frozen-value", 'modes["boost"]')]] * 2


def test_a_name_that_has_moved_is_no_fault_while_cupy_refills_its_array(nb, cupy):
    nb.run("stream = cp.cuda.Stream(non_blocking=True)\nv, static = cp.empty_like(u), u")
    with cgi.watch() as watch:
        nb.run(
            "with stream:\n    stream.begin_capture()\n    cp.multiply(u, 2, out=v)\n    graph = stream.end_capture()"
        )
        nb.run("u = u + 1\nstatic[...] = u * 2\ngraph.launch()")
        assert not watch.findings.faults
        nb.run("u = u + 1\ngraph.launch()")
    assert [finding.rule for finding in watch.findings.faults] == ["rebound-variable"]
