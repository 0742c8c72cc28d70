"""A fault is named wherever the capture is made, and its right twin is clean, with and without verifying."""

import itertools
import pickle
import re
import runpy
import textwrap
from pathlib import Path

import pytest

import cudagraph_inspector as cgi
from support import cases

pytestmark = [pytest.mark.libraries, pytest.mark.filterwarnings("ignore:The AccumulateGrad")]

FOLDER = Path(__file__).parents[1] / "cases" / "silent"
SCRIPTS = sorted(each.name for each in FOLDER.glob("*.py") if "# says:" in each.read_text())


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_is_named_and_its_mended_form_is_clean(watched, name):
    text = (path := FOLDER / name).read_text()
    marked = {number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# <-")}
    words = re.search("# says:(.*)", text)[1].split()
    printed, watch = watched(path, verify="--verify" in text)
    assert "WRONG" in printed or "# lucky" in text
    named = [each for each in watch.findings if all(word in each.message + each.help for word in words)]
    assert marked & {place.line for each in named for place in each.stack if place.file == str(path)}, watch.findings
    printed, watch = watched(path, "fixed", verify=True)
    assert "RIGHT" in printed and not watch.findings and watch.summary().compared


@pytest.mark.parametrize("verify", [False, True])
def test_a_serving_engines_context_is_clean_and_really_compared(watched, verify):
    printed, watch = watched(FOLDER / "serving_context.py", verify=verify)
    assert "RIGHT" in printed and not watch.findings and not watch.findings.omissions
    assert watch.summary().compared == 4 * verify


# Where the graph is made. Each defines `replay()`, which returns the result of `step()`.
CAPTURES = {
    "in place": """
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = step()
        def replay(): graph.replay(); return out
    """,
    "a helper": """
        def graphed(function):
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                out = function()
            return lambda: (graph.replay(), out)[1]
        replay = graphed(step)
    """,
    "a class": """
        class Runner:
            def __init__(self, function):
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph):
                    self.out = function()
            def run(self): self.graph.replay(); return self.out
        replay = Runner(step).run
    """,
    "a dictionary": """
        def fill(table, function):
            table["graph"], stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            with torch.cuda.stream(stream):
                table["graph"].capture_begin()
                table["out"] = function()
                table["graph"].capture_end()
        fill(table := {}, step)
        def replay(): table["graph"].replay(); return table["out"]
    """,
    "another module": """
        from wrapper import Graphed
        replay = Graphed(step)
    """,
}
# Where the value is kept: its name, and what sets that up.
HOMES = {
    "a global": ("value", "value = {}"),
    "an attribute": ("config.value", "config = types.SimpleNamespace(value={})"),
    "an item": ('options["value"]', "options = dict(value={})"),
    "a module": ("settings.value", "import settings; settings.value = {}"),
    "a closure": ("value", "value = {}"),
}
# The value at first, the mistake, and its remedy with the value that it needs.
FAULTS = {
    "frozen-value": ("2.0", "{} = 3.0", "{}.fill_(3.0)"),
    "rebound-variable": ("torch.full((4,), 2.0).cuda()", "{} = torch.full((4,), 3.0).cuda()", "{}.fill_(3.0)"),
}


def program(capture, home, rule, is_faulty):
    (name, setup), (first, mistake, remedy) = HOMES[home], FAULTS[rule]
    lines = [
        setup.format(first if is_faulty else FAULTS["rebound-variable"][0]),
        f"kept, x = [{name}], torch.ones(4).cuda()",
        f"def step():\n    return x * {name}  # used",
        textwrap.dedent(CAPTURES[capture]).strip(),
        "replay()",
        (mistake if is_faulty else remedy).format(name) + "  # changed",
        "print('RIGHT' if replay()[0].item() == 3 else 'WRONG')",
    ]
    body = "\n".join(lines)
    return "import torch, types\n" + (
        f"def main():\n{textwrap.indent(body, '    ')}\nmain()" if home == "a closure" else body
    )


@pytest.mark.parametrize(("capture", "home", "rule"), list(itertools.product(CAPTURES, HOMES, FAULTS)))
def test_a_fault_is_found_through_every_way_of_capturing(watched, tmp_path, capture, home, rule):
    (tmp_path / "wrapper.py").write_text((FOLDER / "wrapper.py").read_text()), (tmp_path / "settings.py").write_text("")
    (path := tmp_path / "faulty.py").write_text(text := program(capture, home, rule, is_faulty=True))
    used, changed = (
        next(n for n, line in enumerate(text.splitlines(), 1) if f"# {mark}" in line) for mark in ("used", "changed")
    )
    printed, watch = watched(path)
    assert "WRONG" in printed
    assert [(each.rule, each.subject, each.file, each.line) for each in watch.findings] == [
        (rule, HOMES[home][0], str(path), used)
    ]
    assert watch.findings[0].places.changed.line == changed
    (path := tmp_path / "right.py").write_text(program(capture, home, rule, is_faulty=False))
    printed, watch = watched(path, verify=True)
    assert "RIGHT" in printed and not watch.findings and watch.summary().compared == 2, watch.summary()


RELATIVES = cases.by_title("relatives")


@pytest.mark.parametrize("name", RELATIVES)
def test_a_relative_is_named_and_its_twin_is_clean(watched, name):
    if "tensordict" in name:
        pytest.importorskip("tensordict")
    marked = cases.marks(path := RELATIVES[name])
    findings = watched(path, BAD=True)[1].findings if marked else []
    for line, rule, words in marked:
        assert [f for f in findings if (f.rule, f.line) == (rule, line) and all(w in f.message for w in words)], (
            findings
        )
    plain, (verified, watch) = watched(path, BAD=False), watched(path, BAD=False, verify=True)
    assert not plain[1].findings and not watch.findings and watch.summary().compared, watch.summary()
    assert plain[0] == verified, "verifying changed what the program does"


def test_a_watched_graph_has_verify_and_deep_under_a_watch_that_verifies(torch):
    x, gains = torch.ones(4).cuda(), bytearray([2] * 1000)
    with cgi.watch(verify=True) as watch, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = (x + 1) * gains[0]
    (watched,) = watch.graphs
    assert watched.verify().ok and not watched.validate(deep=True).faults
    gains[0] = 3
    result = watched.verify()
    assert (result.differences[0].name, result.first_operator) == ("y", ("aten.mul", 1))
    assert [each.rule for each in watched.validate(deep=True).faults] == ["diverges-from-cell"]
    graph.replay()
    assert y.tolist() == [4] * 4


def test_any_graph_is_verified_against_the_users_function(torch):
    x, total = torch.ones(4).cuda(), torch.zeros(4).cuda()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(keep_graph=True)):
        y = total.add_(x) * 2
    adopted = cgi.adopt(graph)
    with pytest.raises(cgi.InspectorError, match="against"):
        adopted.verify()
    assert adopted.verify(against=lambda: total.add_(x) * 2).ok
    assert {each.name for each in adopted.verify(against=lambda: (total + x) * 3).differences} == {"result", "total"}
    assert total.tolist() == [0] * 4 and y.shape == (4,)


@pytest.mark.parametrize("statement", ["next(numbers)", "once.remove(1)"])
def test_code_that_cannot_run_again_is_a_gap(torch, statement, tmp_path):
    source = f"with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):\n    y = x * 2; {statement}\ngraph.replay()"
    (path := tmp_path / "script.py").write_text(source)
    with cgi.watch(verify=True) as watch:
        runpy.run_path(str(path), {"torch": torch, "x": torch.ones(4).cuda(), "numbers": iter(range(9)), "once": {1}})
    assert not watch.findings and [each.kind for each in watch.findings.omissions] == ["unverified-graph"]
    assert not watch.summary().compared


def test_two_cells_that_assign_one_name_leave_the_first_writing_where_no_name_leads(nb, torch):
    nb.run("%%cudagraph first --quiet\nh = x + 1\na = h * 2")
    nb.run("%%cudagraph second --quiet\nh = x + 2\na = h * 3")
    assert [(each.rule, each.subject) for each in nb["first"].validate().faults] == [("rebound-variable", "a")]
    assert not nb["second"].validate().faults


def test_an_empty_graph_names_the_line_that_launched_elsewhere(nb, torch):
    nb.run("side = torch.cuda.Stream()")
    found = nb.capture("n = 1\nwith torch.cuda.stream(side):\n    (x * n).sum()").validate()
    assert [(each.rule, each.line) for each in found] == [("empty-graph", 4)] and "(x * n).sum()" in found[0].message


@pytest.mark.parametrize(
    "result", ["F.mse_loss(y, t)", "[F.mse_loss(y, t)]", "(y + t)[2:5]", "(y + t)[:, 1]", "(y + t).t()"]
)
def test_a_result_that_is_part_of_its_memory_is_compared_with_that_part(watched, tmp_path, result):
    (path := tmp_path / "job.py").write_text(
        "import os, torch, torch.nn.functional as F\n"
        "x, t, graph = torch.rand(8, 4).cuda(), torch.rand(8, 4).cuda(), torch.cuda.CUDAGraph()\n"
        "with torch.cuda.graph(graph):\n"
        "    y = x * 2\n"
        f"    loss = {result}\n"
        "graph.replay()"
    )
    _, watch = watched(path, verify=True)
    assert not watch.findings and watch.summary().compared == 1


@pytest.mark.parametrize("empty", ["torch.empty(8, device='cuda')", "torch.empty_like(x)", "x.new_empty(8)"])
def test_rows_that_nothing_writes_are_not_compared(watched, tmp_path, empty):
    (path := tmp_path / "job.py").write_text(
        "import torch\n"
        "x, graph = torch.rand(8).cuda(), torch.cuda.CUDAGraph()\n"
        "with torch.cuda.graph(graph):\n"
        f"    y = {empty}\n"
        "    y[:4] = x[:4] * 2\n"
        "y.fill_(123)\n"
        "graph.replay()"
    )
    _, watch = watched(path, verify=True)
    assert not watch.findings and watch.summary().compared == 1


def test_a_change_at_the_end_of_a_large_array_is_put_back(torch):
    large = torch.zeros(5_000_001).cuda()
    with cgi.watch(verify=True) as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            large[-1:].add_(1)
        graph.replay()
    assert watch.summary().compared == 1 and not watch.findings and large.sum().item() == 1


SERVER = """
import itertools, torch
import torch.nn.functional as F
class Request:
    ids = itertools.count()
class Server:
    def __init__(self): self.scratch, self.old = torch.empty(4).cuda(), []
    def add(self): return next(Request.ids)
    def step(self):
        cache[slots // 4, slots % 4] = x[:, None]
        table.scatter_(0, rows[:, None].expand(4, 2), x[:, None].expand(4, 2))
        return torch.mul(x, 2, out=self.scratch) + 1
def infer(value):
    x.fill_(value)
    graph.replay()
    return y
def batch(index, entries, padding):
    padding is None or index.fill_(padding)
    index[: len(entries)] = torch.tensor(entries)
    graph.replay()
server, x, graph = Server(), torch.ones(4).cuda(), torch.cuda.CUDAGraph()
cache, table = torch.zeros(2, 4, 1).cuda(), torch.zeros(8, 2).cuda()
slots, rows = torch.arange(4).cuda(), torch.arange(4).cuda()
with torch.cuda.graph(graph):
    y = server.step()
"""


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("cond = infer(1)\nuncond = infer(2)\ncond - uncond", "aliased-output"),
        ("torch.cat([infer(n) for n in range(4)])", "aliased-output"),
        ("outs = [infer(n) for n in range(4)]\ntorch.stack(outs)", "aliased-output"),
        ("last = infer(0)\ninfer(1)\nF.mse_loss(y, last)", "aliased-output"),
        ("infer(1), infer(2)\ny * y, torch.cat([y, y]), y[None] @ y[:, None]", None),
        ("for n in range(3): out = infer(n); out * out", None),
        ("for n in range(3): torch.cat([infer(n)] * 2)", None),
        ("cond = infer(1).clone()\nuncond = infer(2)\ncond - uncond", None),
        ("batch(slots, [4, 5, 6, 7], -1), batch(slots, [0], -1)", "stale-padding"),
        ("batch(slots, [0, 1, 2, 3], -1), batch(slots, [0], -1)", None),
        ("batch(rows, [4, 5, 6, 7], None), batch(rows, [0], None)", "stale-padding"),
        ("batch(rows, [3, 4, 5, 6], 7), batch(rows, [0], 7)", None),
        ("server.old.append(server.scratch)\nserver.scratch = torch.empty(9).cuda()\ninfer(1)", None),
    ],
)
def test_what_users_found_in_a_server(watched, tmp_path, code, rule):
    (path := tmp_path / "job.py").write_text(SERVER + code)
    _, watch = watched(path, verify=True)
    assert {each.rule for each in watch.findings.faults} == {rule} - {None}, watch.findings
    assert watch.summary().compared and not watch.findings.omissions


@pytest.mark.parametrize(
    ("change", "is_certain"),
    [
        ("", True),
        ("model.half()", False),
        ("model[0] = torch.nn.Linear(4, 2).cuda()", False),
        ("model[0].weight.data = torch.ones(2, 4).cuda()", False),
    ],
)
def test_a_statement_is_blamed_only_if_no_other_can_have_made_the_change(watched, tmp_path, change, is_certain):
    (path := tmp_path / "job.py").write_text(
        "import torch\n"
        "model, x = torch.nn.Sequential(torch.nn.Linear(4, 2, bias=False)).cuda(), torch.ones(1, 4).cuda()\n"
        "old = model[0].weight.data\n"
        "with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):\n"
        "    y = model[0].weight * x\n"
        f"if {is_certain}: model[0].weight = torch.nn.Parameter(torch.zeros(2, 4).cuda())\n"
        f"{change}\n"
        "graph.replay()"
    )
    (found,) = [each for each in watched(path)[1].findings if each.rule == "rebound-variable"]
    assert ("assigned at job.py:6" in found.message) == is_certain == bool(found.places.changed)
    assert "model[0].weight.copy_(new) under torch.no_grad()" in found.help


@pytest.mark.filterwarnings("ignore:.*(beta|prototype)")
def test_every_kind_of_tensor_is_pickled_under_a_watch_as_without(torch):
    x, rows = torch.eye(2).cuda(), [torch.ones(1), torch.ones(2)]
    nested = [torch.nested.nested_tensor(rows, layout=each) for each in (torch.strided, torch.jagged)]
    kinds = [x, x.cpu(), x.to("meta"), x.cpu().to_sparse(), x.cpu().to_sparse_csr(), x[:0], x.t(), *nested]
    kinds.append(x.as_subclass(torch.nn.parameter.Buffer))

    def copied():
        return [(type(each), each.layout, each.device) for each in pickle.loads(pickle.dumps(kinds))]

    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            x.mul_(2)
        graph.replay()
        watched = copied()
    assert watched == copied() and not watch.findings


@pytest.mark.libraries
@pytest.mark.parametrize("is_replayed", [False, True])
def test_a_capture_of_no_code_may_keep_a_pool_alive(torch, is_replayed):
    pool, keeper = torch.cuda.graph_pool_handle(), torch.cuda.CUDAGraph()
    with cgi.watch() as watch:
        with torch.cuda.graph(keeper, pool=pool):
            pass
        if is_replayed:
            keeper.replay()
    assert [finding.rule for finding in watch.findings] == ["empty-graph"] * is_replayed


@pytest.mark.libraries
def test_a_captured_methods_attribute_is_named_as_the_method_spells_it(torch):
    class Cache:
        def advance(self):
            self.end.add_(1)

    class Graphed:
        def __init__(self, function):
            self.function, self.graph = function, torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.function()

    cache = Cache()
    cache.end = old = torch.zeros(1).cuda()
    with cgi.watch() as watch:
        graphed = Graphed(cache.advance)
        cache.end = old + 5
        graphed.graph.replay()
    assert [(finding.rule, finding.subject) for finding in watch.findings] == [("rebound-variable", "self.end")]
