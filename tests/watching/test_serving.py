"""What the watch says of a serving engine: its lines, its names, the account of its inputs, and its padding."""

import sys
import textwrap

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.integrations.triton import pointers_used
from cudagraph_inspector.model.formats.files import open_file
from cudagraph_inspector.model.quotes import code_as_text
from cudagraph_inspector.render import tables

pytestmark = pytest.mark.libraries

ENGINE = """
import dataclasses, torch

@dataclasses.dataclass(frozen=True)
class Key:
    is_decode: bool
    num_tokens: int

class Layer(torch.nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.proj, self.activation = torch.nn.Linear(8, 8), activation
        self.run = self.compute
    def forward(self, hidden):
        return self.run(hidden)
    def compute(self, hidden):
        return self.activation(self.proj(hidden)) + hidden

class Runner:
    def __init__(self):
        activation = torch.nn.ReLU()
        self.model = torch.nn.Sequential(*(Layer(activation) for _ in range(3))).cuda().requires_grad_(False)
        self.hidden, self.scale, self.graphs = torch.zeros(4, 8).cuda(), torch.ones(8).cuda(), {}
        for size in (4, 2):
            self.capture(self.make_forward(self.model, {"hidden": self.hidden[:size]}), Key(True, size))
    def make_forward(self, model, inputs):
        def forward():
            return model(inputs["hidden"]) * self.scale  # reads
        return forward
    def capture(self, forward, key):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            output = forward()
        self.graphs[key] = graph, output
    def step(self, rows):
        self.hidden[: len(rows)].copy_(rows)  # refills
        self.graphs[Key(True, 4)][0].replay()
"""
SERVE = """
import tiny_engine
runner = tiny_engine.Runner()
for rows in (4, 3, 2, 4):
    runner.step(torch.ones(rows, 8))
"""
REBIND = "old, runner.scale = runner.scale, runner.scale * 2\nrunner.step(torch.ones(4, 8))\n"


def line_in_engine(comment):
    return next(number for number, line in enumerate(ENGINE.splitlines(), 1) if line.endswith(comment))


@pytest.fixture
def engine(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "tiny_engine.py").write_text(ENGINE)
    monkeypatch.syspath_prepend(folder)
    yield
    sys.modules.pop("tiny_engine", None)


def test_a_finding_in_a_library_has_its_innermost_line_beside_the_users(watched, engine):
    (finding,) = watched(SERVE + REBIND)[1].findings.faults
    assert finding.rule == "rebound-variable" and finding.file.endswith("script0.py")
    assert f"inside tiny_engine.py:{line_in_engine('# reads')}:" in "\n".join(code_as_text(finding))


def test_source_moves_findings_and_eager_work_into_the_package(watched, engine):
    with cgi.watch(source=["tiny_engine"]):
        watch = watched(SERVE + REBIND)[1]
    (finding,) = watch.findings.faults
    assert (finding.rule, finding.stack[0].short) == ("rebound-variable", f"tiny_engine.py:{line_in_engine('# reads')}")
    assert f"Outside them: tiny_engine.py:{line_in_engine('# refills')} (1 copy" in repr(watch.summary())


def test_a_comment_on_the_users_line_silences_with_source_too(watched, engine):
    program = SERVE.replace("Runner()", "Runner()  # cudagraph: ignore[rebound-variable]") + REBIND
    assert not watched(program)[1].findings.faults
    with cgi.watch(source=["tiny_engine"]) as watch:
        watched(program)
    assert not watch.findings.faults


@pytest.mark.parametrize("source", ["torch", ["no_such_engine"], ["tiny-engine"], [3]])
def test_source_takes_a_list_of_installed_packages(source):
    with pytest.raises(cgi.OptionError, match="package"):
        cgi.watch(source=source)


def test_graphs_buffers_and_shared_modules_have_everyday_names(watched, engine):
    trace = watched(SERVE)[1].trace
    assert [graph.snapshot.name for graph in trace.graphs] == [
        "graphs[num_tokens=4]",
        "graphs[num_tokens=2]",
    ]
    snapshot = trace.graphs[0].snapshot
    assert {"self.hidden", "model[1].proj.weight"} <= {buffer.name for buffer in snapshot.buffers}
    relus = [node["module"] for node in snapshot.nodes if node.get("operator") == "aten.relu"]
    assert relus == [f"model[{layer}].activation" for layer in range(3)]


def test_no_two_graphs_of_a_report_share_a_name(watched):
    program = """
    x = torch.ones(4).cuda()
    for _ in range(2):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            x + 1
    """
    assert [graph.snapshot.name for graph in watched(program)[1].trace.graphs] == ["graph #1", "graph #2"]


def test_a_layer_that_is_reached_through_a_passing_context_stays_guarded(watched):
    program = """
    import dataclasses
    @dataclasses.dataclass
    class Context:
        layers: dict
    def attend(context, x):
        return x * context.layers["first"].scale
    def forward(x):
        return attend(make_context(), x)
    layer, x = torch.nn.Identity(), torch.ones(4).cuda()
    layer.scale, make_context = 2.0, eval("lambda: Context({'first': layer})")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = forward(x)
    graph.replay()
    layer.scale = {}
    graph.replay()
    """
    assert not watched(program.replace("{}", "2.0"))[1].findings
    (finding,) = watched(program.replace("{}", "3.0"))[1].findings
    assert (finding.rule, finding.subject) == ("frozen-value", "layer.scale")


REFILLS = """
ids, slots, mask, table = (torch.zeros(4, dtype=torch.long).cuda() for _ in range(4))
offsets, graph = torch.arange(4).cuda(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    out = ids + slots + mask + offsets + table
for step in range(8):
    ids[: 2 + step % 3].copy_(torch.arange(2 + step % 3))
    if step % 4 == 2:
        mask.fill_(step)
    from cuda.bindings import driver
    driver.cuMemsetD8(table.data_ptr(), step, 32)
    {}
    graph.replay()
"""


def test_the_account_says_which_inputs_are_refilled_and_survives_saving(watched, tmp_path):
    watch = watched(REFILLS.format("slots.fill_(step)"))[1]
    watch.save(tmp_path / "watch.json")
    summary = open_file(str(tmp_path / "watch.json")).summary()
    inputs = {use.name: use for use in summary.usage[0].graphs[0].inputs}
    when = {"ids": "each", "slots": "each", "mask": "sometimes", "offsets": "never", "table": "unseen"}
    assert {name: use.when for name, use in inputs.items()} == when and not summary.advice
    row = tables.debugging_tables(open_file(f"{tmp_path}/watch.json#1"))["inputs"]["rows"][0]
    assert row["cells"] == ["ids", "before each replay, at script0.py:8, 2 to 4 of 4 rows"] and row["nodes"] == [0]
    assert "before each replay, `ids` (script0.py:8, 2 to 4 of 4 rows) and `slots`" in repr(summary)


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("fresh = slots + step", "`slots` has not been written since the first replay"),
        ("step or slots.fill_(-1)", "`slots` has not been written since the first replay"),
        ("step < 4 and slots.fill_(step)", "`slots` was last refilled before replay 4 of 8"),
        ("(step < 3 or step > 6) and slots.fill_(step)", None),
    ],
)
def test_a_forgotten_refill_is_a_stale_input(watched, statement, said):
    advice = watched(REFILLS.format(statement))[1].summary().advice
    assert [(note.rule, note.message[: len(said or "")]) for note in advice] == (
        [("stale-input", said)] if said else []
    )


PADDED = """
import triton, triton.language as tl
@triton.jit
def store(cache, slots, values):
    row = tl.program_id(0)
    if tl.load(slots + row) >= 0:
        tl.store(cache + tl.load(slots + row), tl.load(values + row))
x, slots, cache = torch.zeros(4).cuda(), torch.zeros(4, dtype=torch.long).cuda(), torch.zeros(17).cuda()
mean, graph = torch.zeros(1).cuda(), torch.cuda.CUDAGraph()
store[4,](cache, slots, x)
with torch.cuda.graph(graph):
    {captured}
for step, rows in enumerate((4, 3, 2)):
    {padding}
    x[:rows].copy_(torch.arange(rows) + step * 4 + 1.0)
    slots[:rows].copy_(torch.arange(rows) + step * 4)
    graph.replay()
    {read}
"""


@pytest.mark.parametrize(
    ("captured", "padding", "read", "said"),
    [
        ("store[4,](cache, slots, x + cache.sum())", "pass", "pass", ("`slots`", "where the graph", "store")),
        ("store[4,](cache, slots, x * 2)", "slots[rows:] = -1", "cache.cpu()", None),
        ("store[4,](cache, slots, x * 2)", "slots[rows:] = 16", "cache[:16].cpu(), cache.cpu()", None),
        ("y = x.exp() - x.sum()", "pass", "pass", ("`x`", "real rows of `y`", "node 1 (sum")),
        ("cache[:4].copy_(x - x.sum())", "pass", "cache[:rows].cpu()", ("`x`", "changes `cache`, which is read")),
        ("y = x * 2", "pass", "y.cpu(), y[:rows].cpu()", None),
        ("mean.add_(x.mean())", "pass", "mean.item()", ("`x`", "changes `mean`, which is read at", "(mean")),
        ("mean.add_(x.mean())", "pass", "pass", None),
        ("y = x + mean; mean.add_(x.mean())", "pass", "pass", ("`x`", "in the next replay, the real rows of `y`")),
    ],
)
def test_verify_finds_where_stale_padding_gets_through(watched, captured, padding, read, said):
    pytest.importorskip("triton")
    program = textwrap.dedent(PADDED.format(captured=captured, padding=padding, read=read))
    watch = watched(program, verify=True)[1]
    assert [finding.rule for finding in watch.findings.faults] == (["stale-padding"] if said else []), watch.findings
    assert all(words in watch.findings[0].message for words in said or ()), watch.findings
    assert not watch.findings.omissions


def test_a_pointer_that_a_triton_helper_only_reads_is_no_refill(torch):
    kernels = pytest.importorskip("support.triton_kernels")
    assert pointers_used(kernels.copy_through_helper)[1] == {"target"}


@pytest.mark.parametrize("is_stale", [False, True])
def test_verify_compares_the_real_rows_beside_one_that_is_never_written(watched, is_stale):
    program = f"""
    x, hidden, gains = torch.ones(4, 8).cuda(), torch.zeros(4, 8).cuda(), bytearray([2] * 1000)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        attended = torch.empty_like(x)
        attended[:3] = x[:3] * gains[0]
        hidden.copy_(attended + x)
    gains[0] += {is_stale}
    graph.replay()
    """
    findings = watched(program, verify=True)[1].findings
    assert [finding.rule for finding in findings] == (["differs-from-eager"] if is_stale else [])
    assert not any("eager" in gap.message for gap in findings.gaps)
