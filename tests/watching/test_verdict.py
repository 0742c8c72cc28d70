"""A pass means checked and right: the exit status and the summary of `run`, `check` and pytest."""

import importlib
import json
import os
import textwrap

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector import rules
from cudagraph_inspector.frontends.cli import main
from cudagraph_inspector.watching import log
from support import settings
from support.programs import EMULATE, RIGHT, graphed, python

libraries = pytest.mark.libraries
PLUGIN = "--cudagraph" if settings.on_gpu else "--cudagraph-emulate"


def run(folder, source, *flags):
    (folder / "job.py").write_text(source)
    return python("-m", "cudagraph_inspector", "run", *EMULATE, *flags, "job.py", cwd=folder)


@libraries
@pytest.mark.parametrize(
    "ending",
    [
        "rebind_and_replay(); os._exit(0)",
        "atexit.register(rebind_and_replay)",
        "fork",
    ],
    ids=["os._exit", "atexit", "fork"],
)
def test_a_warning_fails_the_run_however_it_ends(tmp_path, ending):
    # CUDA does not survive a fork, so there the child does all the work.
    source = (
        f"import os\nif pid := os.fork(): os.waitpid(pid, 0); exit()\n{RIGHT}rebind_and_replay()"
        if "fork" in ending
        else RIGHT + ending
    )
    done = run(tmp_path, source, "-o", "out.json")
    assert done.returncode == 1 and "1 graph checked · 2 replays" in done.stderr and "1 warning" in done.stderr
    (finding,) = cgi.load(tmp_path / "out.json").report
    assert (finding.rule, finding.subject, finding.graph) == ("rebound-variable", "x", "graph")
    assert (finding.places.captured.line, finding.places.replayed.function) == (finding.line - 1, "rebind_and_replay")


@libraries
def test_a_right_run_passes_with_its_summary_and_events(tmp_path, capsys):
    done = run(tmp_path, RIGHT, "--strict", "-o", "out.json")
    assert done.returncode == 0 and "no errors or warnings" in done.stderr and "had 1 replay" not in done.stderr
    assert ("emulated device" in done.stderr) != settings.on_gpu
    capture, replay = (each.origin for each in cgi.load(tmp_path / "out.json").events)
    assert (capture.place.line, replay.place.line, replay.device, replay.stream) == (4, 10, 0, 0) and replay.process
    assert main(["check", str(tmp_path / "out.json"), "--strict", "--format", "json"]) == 0
    summary = json.loads(capsys.readouterr().out)["summary"]
    assert [summary[key] for key in ("graphs", "checked", "replays", "launches")] == [1, 1, 1, 1]


def test_a_run_with_no_graph_fails_unless_that_is_accepted(tmp_path):
    done = run(tmp_path, "", "-o", "out.json")
    assert done.returncode == 1 and "nothing-checked" in done.stderr and "no errors" not in done.stderr
    assert run(tmp_path, "", "--ignore", "nothing-checked", "-o", "out.json").returncode == 0
    assert [main(["check", str(tmp_path / "out.json"), *each]) for each in ([], ["--ignore", "nothing-checked"])] == [
        1,
        0,
    ]


@pytest.mark.parametrize("output", ["missing/out.json", "folder.html"])
def test_an_output_that_cannot_be_written_is_refused_first(tmp_path, output):
    (tmp_path / "folder.html").mkdir()
    done = run(tmp_path, "print('ran')", "-o", output)
    assert (done.returncode, done.stdout) == (2, "") and "cannot be written" in done.stderr


@libraries
def test_a_graph_that_no_rule_ran_on_is_never_called_clean(torch, tmp_path):
    x = torch.ones(4).cuda()
    earlier, _ = graphed(torch, lambda: x * 2)
    ours = cgi.capture(lambda: x * 3)
    with cgi.watch() as watch:
        ours.replay()
        assert not watch.findings.omissions
        earlier.replay()
        assert [each.kind for each in watch.findings.omissions] == ["unchecked-graph"]
        watch.clear()
        compiled = torch.compile(lambda t: t.sin() + 1, mode="reduce-overhead")
        with importlib.import_module("torch._inductor.config").patch({"triton.cudagraph_trees": False}):
            for _ in range(3):
                compiled(x)
    watch.save(path := tmp_path / "watch.json")
    torch.compiler.reset()
    assert (
        watch.summary().checked == 0 and "not checked" in repr(watch.summary()) and "no errors" not in repr(watch.trace)
    )
    assert [main(["check", str(path), *flags]) for flags in ([], ["--strict"])] == [0, 1]


@libraries
def test_the_panel_opens_a_graph_with_the_findings_that_it_lists(nb, torch):
    nb.run("%cudagraph_watch w")
    overview = list(nb._screen._panels.values())[-1]
    nb.run("""
        first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(first): a = (x * 2 + 1) * 3
        with torch.cuda.graph(second, pool=first.pool()): b = x * 5
        second.replay(); first.replay(); b.cpu()
    """)
    nb.run("%cudagraph_watch --stop")
    overview.handle({"do": "choose", "chosen": [0]})
    assert overview.overview["graphs"][0]["verdict"] == "1 error" == overview.opened.verdict()[0]
    assert not nb["w"].graphs[0].abilities.rerun and "needs the graph's code" in str(
        nb["w"].graphs[0].validate(deep=True).gaps
    )


@libraries
def test_a_watch_that_verifies_gives_its_graphs_the_verify_and_deep_buttons(nb, torch):
    nb.run("%cudagraph_watch w --verify")
    overview = list(nb._screen._panels.values())[-1]
    nb.run("graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph): doubled = x * 2")
    overview.handle({"do": "choose", "chosen": [0]})
    assert nb["w"].graphs[0].abilities.rerun
    for button, says in (("Verify", "equals"), ("Deep", "again")):
        overview.opened.press(button)
        assert says in overview.opened.result.sentence
    nb.run("%cudagraph_watch --stop")


@libraries
@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["plain", "xdist"])
def test_pytest_loses_no_finding_to_a_skip(tmp_path, workers):
    tests = """
        import pytest
        @pytest.mark.skip
        def test_skipped_after_the_import(): pass
        @pytest.fixture
        def faulty(): rebind_and_replay()
        def test_skipped_after_its_fixture(faulty): pytest.skip()
        @pytest.mark.xfail
        def test_expected_to_fail_after_its_fixture(faulty): assert False
        @pytest.mark.xfail
        def test_expected_to_fail(): rebind_and_replay(); assert False
        def test_clean(): pass
    """
    (tmp_path / "test_it.py").write_text(f"{RIGHT}rebind_and_replay(){textwrap.dedent(tests)}")
    done = python("-m", "pytest", PLUGIN, *workers, cwd=tmp_path)
    assert done.returncode == 1 and "1 passed, 1 xfailed" in done.stdout, done.stdout
    assert done.stdout.count("warning rebound-variable") >= 3 and "1 graph checked · 5 replays" in done.stdout


@libraries
def test_pytest_fails_for_a_fault_that_no_test_follows(tmp_path):
    (tmp_path / "test_it.py").write_text(f"{RIGHT}rebind_and_replay()")
    done = python("-m", "pytest", PLUGIN, cwd=tmp_path)
    assert done.returncode == 1 and "Outside any test" in done.stdout


@libraries
def test_a_graphs_own_gaps_reach_the_summary_also_once_the_graph_is_forgotten(torch, monkeypatch):
    monkeypatch.setattr(rules, "MOST_PER_RULE", 0)
    monkeypatch.setattr(log, "MOST_CLOSED_GRAPHS", 0)
    held = {"x": (kept := torch.ones(4).cuda())}
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            held["x"] = held["x"] + kept
        living = watch.summary().gaps
        graph.reset()
    # One limit is known at the capture, and a check meets the other.
    assert "Limit: In a watched capture" in repr(watch.summary()) and "stopped after 0" in repr(watch.summary())
    assert not watch.graphs and watch.summary().gaps == living


def test_pytest_passes_a_test_that_has_only_an_info_finding(tmp_path):
    tests = """
        from cuda.bindings import driver as cuda
        from cudagraph_inspector.examples import toy
        from support import driver
        def test_falls_back_when_an_update_is_refused():
            toy.start()
            x = toy.Array(4)
            one, two = (driver.raw_capture(lambda stream: [x.fill(1.0, stream) for _ in range(n)]) for n in (1, 2))
            assert cuda.cuGraphExecUpdate(toy.check(cuda.cuGraphInstantiate(one, 0)), two)[0]
            toy.check(cuda.cuGraphLaunch(toy.check(cuda.cuGraphInstantiate(two, 0)), 0))
    """
    (tmp_path / "test_it.py").write_text(textwrap.dedent(tests))
    done = python("-m", "pytest", PLUGIN, cwd=tmp_path, PYTHONPATH=os.path.dirname(os.path.dirname(__file__)))
    assert done.returncode == 0 and "[update-refused]" in done.stdout, done.stdout
