"""`--probe`: the first NaN of unchanged code, with no false alarm and no change to its results."""

import json
import subprocess
import sys

import pytest

import cudagraph_inspector as cgi
from support import settings

pytestmark = pytest.mark.libraries
MODEL = """
class Root(torch.nn.Module):
    def forward(self, h):
        return h.sqrt()

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.root, self.last = torch.nn.Linear(4, 4), Root(), torch.nn.Linear(4, 4)
        torch.nn.init.eye_(self.first.weight), torch.nn.init.zeros_(self.first.bias)

    def forward(self, h):
        h = self.root(self.first(h))
        return self.last(h)

torch.manual_seed(0)
model, x = Net().cuda(), torch.ones(2, 4, device="cuda")
"""
PLAIN = """
model(x)
graph = torch.cuda.CUDAGraph()
with torch.no_grad(), torch.cuda.graph(graph):
    y = torch.nn.functional.dropout(model(x))
def step():
    graph.replay()
    return y
"""
GRAPHED = "model = torch.cuda.make_graphed_callables(model, (x.clone(),))\nstep = lambda: model(x)\n"
COMPILED = "fast = torch.compile(model, mode='reduce-overhead')\nstep = torch.no_grad()(lambda: fast(x))\n"
LOOP = """
for number in range(1, 41):
    x.fill_(-1 if number == 30 else number)
    print(step().sum().item())
"""


@pytest.mark.parametrize(
    ("making", "replay"), [(PLAIN, 30), (GRAPHED, 30), (COMPILED, 29)], ids=["plain", "graphed", "compiled"]
)
def test_the_first_module_and_replay_with_a_nan_are_named(watched, making, replay):
    printed, watch = watched(MODEL + making + LOOP, probes=["*"])
    (found,) = watch.findings.faults
    assert found.rule == "not-finite" and f"a NaN, in replay {replay} " in found.message
    assert "model.root" in found.message and not watch.findings.omissions
    if making == PLAIN:
        assert printed == watched(MODEL + making + LOOP)[0]


def test_replays_that_a_verifying_watch_takes_back_do_not_count(watched):
    _, watch = watched(MODEL + PLAIN + LOOP, probes=["model.f*", "y"], verify=True)
    first, y = watch.trace.graphs[0].snapshot.probes
    assert (first.name, [point[1] for point in first.points]) == ("model.first", [*range(1, 30), -1, *range(31, 41)])
    assert "`y` is the first probed place with a NaN, in replay 30" in watch.findings.faults[0].message


def test_a_pattern_may_spell_a_path_as_torch_does(watched):
    program = MODEL + "model = torch.nn.Sequential(model, torch.nn.Tanh())" + PLAIN + "step()"
    _, watch = watched(program, probes=["model.*.root", "model[1]"])
    assert [plot.name for plot in watch.trace.graphs[0].snapshot.probes] == ["model[0].root", "model[1]"]


def test_a_module_in_a_branch_is_not_given_another_values_statistics(watched):
    pytest.importorskip("torch._higher_order_ops.cudagraph_conditional_nodes")
    program = """
        from torch._higher_order_ops.cudagraph_conditional_nodes import if_else_node
        inner, last, x = torch.nn.Tanh(), torch.nn.ReLU(), torch.ones(4, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = last(if_else_node(x.sum() > 0, lambda t: (inner(t),), lambda t: (t + 1,), (x,))[0])
        graph.replay()
    """
    _, watch = watched(program, probes=["*"])
    assert [plot.name for plot in watch.trace.graphs[0].snapshot.probes] == ["last"]
    assert any("inside a conditional node" in gap for gap in watch.findings.skipped)


def test_a_nan_is_not_missed_when_the_program_runs_far_ahead(watched, monkeypatch):
    monkeypatch.setattr("cudagraph_inspector.watching.probing._MOST_ROWS", 4)
    ahead = "torch.cuda._sleep(2 * 10**9)\nfor number in range(1, 21):\n    x.fill_(abs(number - 3) - 0.5)\n    step()"
    _, watch = watched(MODEL + PLAIN + ahead + "\ntorch.cuda.synchronize()", probes=["*"])
    assert any("far ahead" in gap for gap in watch.findings.skipped)
    assert "in replay 3 " in watch.findings.faults[0].message


def test_a_masks_infinity_is_no_fault_and_an_overflow_is(watched):
    program = """
        class Mask(torch.nn.Module):
            def forward(self, scores):
                return scores.exp().masked_fill(scores < 0, -torch.inf)
        mask, x, graph = Mask(), torch.arange(-2.0, 2, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = mask(x).softmax(0)
        graph.replay()
        x.mul_(scale)
        graph.replay()
    """
    report = watched(program, probes=["*", "nothing"], scale=2)[1].findings
    assert not report.faults and "`nothing` matched no" in report.omissions[0].message
    (found,) = watched(program, probes=["*"], scale=100)[1].findings.faults
    assert "`mask` is the first probed place with an Inf, in replay 2" in found.message


def test_the_command_fails_and_saves_statistics_but_no_contents(tmp_path):
    (tmp_path / "train.py").write_text(f"import torch\n{MODEL}{PLAIN}{LOOP}")
    flags = ["--probe", "*", "-o", "run.json", *([] if settings.on_gpu else ["--emulate"])]
    command = [sys.executable, "-m", "cudagraph_inspector", "run", *flags, "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "not-finite" in done.stderr and "`model.root`" in done.stderr
    plots = cgi.load(tmp_path / "run.json").graphs[0].snapshot.probes
    assert [(plot.name, plot.points[29][2]) for plot in plots] == [
        ("model.first", 0),
        ("model.root", 8),
        ("model.last", 8),
        ("model", 8),
    ]
    saved = json.loads((tmp_path / "run.json").read_text())["graphs"][0]["snapshot"]["probes"]
    assert {len(point) for plot in saved for point in plot["points"]} == {4}
