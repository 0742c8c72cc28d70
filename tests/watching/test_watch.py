"""The watch: what it sees, what it leaves alone, and its front doors."""

import contextlib
import gc
import json
import textwrap
import threading
import time
import warnings
import weakref
from pathlib import Path

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.frontends.cli import main
from cudagraph_inspector.graphs.checker import Checker
from cudagraph_inspector.watching import log
from support import settings
from support.graphs import is_contained
from support.programs import EMULATE, graphed, python

KEPT = Path(__file__).parents[1] / "snapshots" / "watch-version-1.json"
libraries = pytest.mark.libraries

FAULTY = """
import sys, torch
def make():
    x = torch.ones(4, device="cuda")
    with torch.cuda.graph(step := torch.cuda.CUDAGraph()):
        y = x * 2
    return step, y
step, y = make()
for _ in range(3): step.replay()
"""


@pytest.fixture
def watch():
    with cgi.watch() as started:
        yield started


@libraries
def test_a_graph_has_its_lines_names_and_modules_and_can_be_debugged(nb, torch):
    nb.run("%cudagraph_watch w\nfrom torch.cuda import CUDAGraph")
    nb.run("""
        class Runner:
            def __init__(self):
                self.model, self.x, self.graph = torch.nn.Linear(4, 4).cuda(), x.view(64, 4) + 0, CUDAGraph()
                with torch.cuda.graph(self.graph):
                    hidden = self.model(self.x)
                    self.out = (hidden * 0).log()
        runner = Runner()
    """)
    nb.run("%%cudagraph ours --quiet --replay\nz = x * 2")
    (graph,) = nb["w"].graphs
    nodes = graph.snapshot.nodes
    assert graph.name == "self.graph" and [each["line"] for each in nodes][-2:] == [6, 6]
    assert (nodes[0]["module"], nodes[0]["operator"], nodes[0]["phase"]) == ("self.model", "aten.addmm", "forward")
    assert {"self.x", "hidden", "self.out", "self.model.weight"} <= {each.name for each in graph.snapshot.buffers}
    assert cgi.adopt(nb["runner"].graph) is graph and graph.find_nan() == len(nodes) - 1
    assert list(graph.step().done) == [0]
    assert len(graph.profile(2).node_us) == len(nodes) and graph.replay().done == 1
    nb.run("%cudagraph runner.graph")
    assert nb.panel.graph is graph and nb["w"].validate() == []
    nb.run("runner.x = runner.x + 1")
    assert {each.rule for each in nb["w"].validate()} == {"rebound-variable"} and not nb["w"].findings
    nb.run("runner.graph.reset()\n%cudagraph_watch --stop")
    assert graph.closed and [each.kind for each in nb["w"].trace.events] == ["capture", "replay", "reset"]


@libraries
def test_a_fault_is_said_once_with_its_history_and_halt_refuses(torch, tmp_path, capsys):
    (script := tmp_path / "faulty.py").write_text(FAULTY)
    with cgi.watch() as watch:
        exec(compile(FAULTY, script, "exec"), {})
    (finding,) = watch.findings
    assert "made at faulty.py:4 and dropped at faulty.py:8. Seen 3 times, first at faulty.py:9" in finding.message
    assert capsys.readouterr().err.count("error freed-buffer") == 1 and "press" not in finding.help.lower()
    with cgi.watch(halt=True) as watch, pytest.raises(cgi.ReplayError, match="freed-buffer"):
        exec(compile(FAULTY, script, "exec"), {})
    assert watch.graphs[0].replays == 0


@libraries
@pytest.mark.parametrize(
    ("body", "words"), [("x.sum().item()", "waits for the GPU"), ("x + torch.ones(1).cuda()", "copies between")]
)
def test_a_broken_capture_is_explained_beside_torchs_own_error(tmp_path, body, words):
    source = "import torch\nx = torch.ones(4).cuda()\nwith torch.cuda.graph(torch.cuda.CUDAGraph()):\n    x * 2\n"
    source += f"    {body}\n"
    (tmp_path / "broken.py").write_text(source)
    done = python("-m", "cudagraph_inspector", "run", *EMULATE, "broken.py", cwd=tmp_path)
    assert done.returncode == 1 and "broken.py:5: error capture-invalidated" in done.stderr and words in done.stderr
    assert "Traceback" in done.stderr and "CaptureError" not in done.stderr


@libraries
def test_it_holds_nothing_changes_no_address_and_leaves_no_hook(torch, monkeypatch):
    # The hooks stay while another thread may be inside one, and an earlier test may have left a thread.
    monkeypatch.setattr("cudagraph_inspector.integrations.pytorch.hooks._may_be_in_use", bool)

    def addresses():
        gc.collect(), torch.cuda.empty_cache()
        model, held = torch.nn.Linear(4, 4).cuda(), {"x": torch.ones(2, 4).cuda()}
        first, held["y"] = graphed(torch, lambda: held["x"] * 2)
        base = held["y"].data_ptr()
        second, out = graphed(torch, lambda: (held.pop("y") + 1) * model.bias, pool=first.pool())
        second.replay()
        out.cpu()
        return out.data_ptr() - base, [weakref.ref(each) for each in (model, second, out.untyped_storage())]

    before, (expected, _) = dict(vars(torch.cuda.CUDAGraph)), addresses()
    gc.disable()
    try:
        with cgi.watch() as watch:
            offset, references = addresses()
            assert offset == expected and not any(each() for each in references) and len(watch.graphs) == 2
    finally:
        gc.enable()
    assert dict(vars(torch.cuda.CUDAGraph)) == before and type(vars(torch.cuda.Event)["wait"]).__name__ == "function"
    time.sleep(0.2), cgi.watch().stop()
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::mm", "BackendSelect")


@libraries
def test_a_failure_of_ours_is_one_finding(torch, watch, monkeypatch, capsys):
    x = torch.ones(4).cuda()
    graph, out = graphed(torch, lambda: x * 2)
    monkeypatch.setattr(Checker, "faults", lambda self: 1 / 0)
    graph.replay(), graph.replay()
    assert out.sum().item() == 8 and [each.rule for each in watch.findings] == ["watch-failed"]
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1


@libraries
def test_a_warm_up_of_ours_does_not_race_with_a_watched_replay(torch, watch):
    x = torch.ones(4).cuda()
    graph, out = graphed(torch, lambda: x * 2)
    graph.replay()
    assert cgi.capture(lambda: out + 1, warmup=1, replay=1).output.sum().item() == 12 and not watch.findings


@libraries
def test_what_it_keeps_is_bounded(torch, watch, monkeypatch):
    monkeypatch.setattr(log, "MOST_CLOSED_GRAPHS", 3)
    x = torch.ones(4).cuda()
    for _ in range(8):
        graphed(torch, lambda: x * 2)[0].replay()
    assert len(watch.trace.graphs) == 3 and "last 3" in watch.trace.notes[0]


@libraries
@pytest.mark.parametrize("verify", [False, True])
def test_a_class_that_closes_over_a_graph_keeps_nothing_alive(torch, verify):
    def serve():
        graph, weight = torch.cuda.CUDAGraph(), torch.ones(4).cuda()

        class Layer(torch.nn.Module):
            gain = 2

            def forward(self):
                return weight * self.gain

            def replay(self):
                graph.replay()

        layer = Layer()
        with torch.cuda.graph(graph):
            layer.output = layer()
        layer.replay()
        return weakref.ref(graph), weakref.ref(weight)

    with cgi.watch(verify=verify):
        references = serve()
        gc.collect()
        assert [reference() for reference in references] == [None, None]


@libraries
def test_cupy_is_watched(nb, cupy, watch):
    nb.run("""
        stream, out, gain = cp.cuda.Stream(non_blocking=True), u * 2, 2
        with stream:
            stream.begin_capture()
            cp.multiply(u, gain, out=out)
            doubling = stream.end_capture()
            doubling.launch()
            gain = 3
            doubling.launch()
    """)
    assert isinstance(nb["doubling"], cupy.cuda.Graph) and (watch.graphs[0].name, watch.graphs[0].replays) == (
        "doubling",
        2,
    )
    assert [(each.rule, each.line) for each in watch.findings] == [("frozen-value", 4)]


@libraries
def test_generate_with_a_static_cache_is_clean(torch, watch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes)).cuda().eval()
    ids, options = torch.randint(3, 64, (1, 4)).cuda(), {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False}
    compiled = model.generate(ids, cache_implementation="static", **options)
    assert compiled.tolist() == model.generate(ids, **options).tolist()
    assert sum(each.replays for each in watch.graphs) > 1 and watch.validate() == [] and not watch.trace.notes
    torch.compiler.reset()


def test_a_live_graphs_replay_warns_once_of_what_validity_would(nb):
    nb.run("gain = 2.0")
    graph = nb.capture("toy.scale(x, gain, out=y)")
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for gain in (2.0, 2.0, 3.0, 4.0):
            nb.shell.user_ns["gain"] = gain
            graph.replay()
    assert len(heard) == 1 and "was 2.0 at capture and is 3.0 now" in str(heard[0].message)


def test_a_comment_silences_its_own_rule_on_its_own_line(nb):
    nb.run("a = b = 0")
    graph = nb.capture(
        "a += 1  # cudagraph: ignore[not-replayed]\nb += 1  # cudagraph: ignore[kept-alive]\ny.fill(a + b)"
    )
    assert [(each.rule, each.line) for each in graph.validate()] == [("not-replayed", 3)]


@pytest.mark.parametrize("form", [["tools/probe.py"], ["-m", "tools.probe"], ["tools"]])
@pytest.mark.parametrize("ending", ["", "sys.exit(7)", "sys.exit('bye')", "1 / 0"])
def test_run_is_like_python(tmp_path, form, ending):
    (tmp_path / "tools").mkdir()
    source = "import sys, __main__\nprint(sys.argv, __name__, __file__, __package__, vars(__main__) is globals())\n"
    source += f"import os; print(os.path.abspath(sys.path[0]))\n{ending}"
    for name in ("probe.py", "__main__.py"):
        (tmp_path / "tools" / name).write_text(source)
    plain, watched = (
        python(*way, *form, "-o", "--strict", cwd=tmp_path)
        for way in ([], ["-m", "cudagraph_inspector", "run", "--ignore", "nothing-checked"])
    )
    assert (watched.returncode, watched.stdout) == (plain.returncode, plain.stdout)
    assert plain.stderr.splitlines()[-1:] == watched.stderr.splitlines()[-2:-1] and "not checked" in watched.stderr


@libraries
def test_run_saves_the_jobs_file_after_a_crash(tmp_path):
    forking = textwrap.dedent("""
        import multiprocessing, os, runpy
        def work(): runpy.run_path("faulty.py")
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start(); child.join(); work(); os.kill(os.getpid(), 9)
    """)
    (tmp_path / "faulty.py").write_text(FAULTY), (tmp_path / "forking.py").write_text(forking)
    done = python("-m", "cudagraph_inspector", "run", *EMULATE, "-o", "out.json", "forking.py", cwd=tmp_path, RANK="3")
    (saved,) = tmp_path.glob("out.*")
    assert done.returncode == 128 + 9 and saved.name == "out.rank3.json"
    assert [each.rule for each in cgi.load(saved).report] == ["freed-buffer"]


@libraries
def test_the_pytest_plugin_fails_only_the_faulty_test(tmp_path):
    faulty = textwrap.indent(FAULTY, "    ")
    (tmp_path / "test_it.py").write_text(
        f"def test_faulty():{faulty}\ndef test_right():{faulty.replace('step, y', 'step, y, x')}"
    )
    done = python("-m", "pytest", "--cudagraph" if settings.on_gpu else "--cudagraph-emulate", cwd=tmp_path)
    assert "1 failed, 1 passed" in done.stdout and "test_it.py:6: error freed-buffer" in done.stdout, done.stdout


def test_the_pytest_plugin_loads_nothing_without_its_flag(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\ndef test(): print([m for m in sys.modules if 'cudagraph' in m and 'editable' not in m])"
    )
    loaded = [f"cudagraph_inspector{each}" for each in ("", ".frontends", ".frontends.pytest_plugin")]
    assert str(loaded) in python("-m", "pytest", "-s", cwd=tmp_path).stdout


def test_a_saved_watch_opens_whole_and_is_judged_by_the_flags(tmp_path, capsys):
    trace = cgi.load(KEPT)
    trace.save(tmp_path / "again.json")
    saved, again = json.loads(KEPT.read_text()), json.loads((tmp_path / "again.json").read_text())
    assert is_contained(saved, {**again, "version": 1, "events": [each[:4] for each in again["events"]]})
    assert [each.rule for each in trace.report] == ["pool-overwrite", "frozen-value"] and len(trace.graphs) == 4
    ignoring = ["--ignore", "pool-overwrite"]
    both = [*ignoring, "--ignore", "frozen-value", "--strict"]
    assert [main(["check", str(KEPT), *flags]) for flags in ([], ignoring, both, ["--ignore", "x"])] == [1, 1, 0, 2]
    assert main(["show", str(KEPT)]) == 0 and "and 2 more like it" in capsys.readouterr().out
    assert main(["diff", str(KEPT), str(KEPT)]) == main(["show", str(KEPT), "-o", str(tmp_path / "a.svg")]) == 2


def test_a_watch_of_version_2_opens_whole(tmp_path, capsys):
    for kept in map(KEPT.with_name, ("watch-version-2.json", "job-version-2.json")):
        cgi.load(kept).save(tmp_path / "again.json")
        assert is_contained(json.loads(kept.read_text()), json.loads((tmp_path / "again.json").read_text()))
    assert main(["check", str(kept), str(KEPT)]) == 1 and "Rank 1 replays `graphs[8]`" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [("version", 3, "upgrade"), ("events", [["replay", 9, 0, 1]], "graph 9"), ("graphs", [{}], "damaged")],
)
def test_a_damaged_watch_is_refused(tmp_path, key, value, words):
    (tmp_path / "w.json").write_text(json.dumps({**json.loads(KEPT.read_text()), key: value}))
    with pytest.raises(cgi.FormatError, match=words):
        cgi.load(tmp_path / "w.json")


@libraries
@pytest.mark.parametrize("fails", [False, True])
def test_watching_sets_off_no_finalizer_inside_a_capture(torch, watch, fails):
    x, finalized = torch.ones(4, device="cuda"), []

    class Garbage:
        def __del__(self):
            finalized.append(torch.cuda.is_current_stream_capturing())

    with contextlib.suppress(ZeroDivisionError), torch.cuda.graph(torch.cuda.CUDAGraph()):
        garbage = Garbage()
        garbage.itself = garbage
        del garbage
        for _ in range(300):
            x += 1
        x += 1 / (not fails)
    assert gc.isenabled()
    gc.collect()
    assert finalized == [False]


def test_a_name_that_looks_like_a_librarys_gets_none_of_its_advice(nb):
    nb.run("n_hooks, config = 2.0, {'lr': 0.5}")
    graph = nb.capture("toy.scale(x, n_hooks * config['lr'], out=y)")
    nb.run("n_hooks, config['lr'] = 3.0, 0.25")
    said = [f"{each.message} {each.help}" for each in graph.validate().faults]
    assert len(said) == 2 and not any("hook." in each or "optimiser" in each for each in said)


@libraries
def test_a_graph_dies_with_its_last_reference_also_beside_a_busy_thread(torch):
    x, done = torch.ones(4).cuda(), threading.Event()
    # Its innermost frame is this file's, so it may be inside an operator.
    other = threading.Thread(target=lambda: [time.sleep(0.01) for _ in iter(done.is_set, True)])
    other.start(), gc.disable()
    try:
        with cgi.watch():
            graph, y = graphed(torch, lambda: x * 2)
            graph.replay()
            references = weakref.ref(graph), weakref.ref(y)
            del graph, y
            assert [each() for each in references] == [None, None]
    finally:
        gc.enable(), done.set(), other.join()


@libraries
@pytest.mark.parametrize("is_set_back", [True, False])
def test_a_number_that_is_set_back_before_each_replay_is_the_codes_own(torch, watch, is_set_back):
    class Octaves:
        def __init__(self):
            self.gain, self.total, self.graph = 1.0, torch.zeros(4).cuda(), torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                for _ in range(3):
                    self.total.add_(self.gain)
                    self.gain *= 0.5

        def step(self):
            if is_set_back:
                self.gain = 1.0
            self.graph.replay()

    Octaves().step()
    assert [each.rule for each in watch.findings] == ["not-replayed"] * (not is_set_back)


@libraries
def test_a_view_of_a_closed_buffer_is_never_read(tmp_path):
    pytest.importorskip("cuda.core")
    (tmp_path / "job.py").write_text(
        "import numpy as np, torch, cuda.core as core\n"
        "core.Device().set_current()\n"
        "buffer, x = core.LegacyPinnedMemoryResource().allocate(16), torch.ones(4).cuda()\n"
        "values = np.from_dlpack(buffer).view(np.int32)\n"
        "buffer.close()\n"
        "with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): y = x * values.size\n"
        "graph.replay()"
    )
    done = python("-m", "cudagraph_inspector", "run", *EMULATE, "--verify", "job.py", cwd=tmp_path)
    assert done.returncode == 0 and "1 compared" in done.stderr, done.stderr
