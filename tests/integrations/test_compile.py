"""torch.compile under a watch: each reason is named, its remedy works, and the counts are torch's own."""

import contextlib
import functools
import gc
import runpy
from unittest import mock

import pytest

import cudagraph_inspector as cgi
from support import cases

pytestmark = [pytest.mark.libraries, pytest.mark.filterwarnings("ignore:Unable to hit fast path")]

SCRIPTS = cases.by_title("compiled")
FAULTS = [name for name, path in SCRIPTS.items() if cases.marks(path)]
# torch 2.11 has none of these reasons.
NEWER = (
    "given other memory",
    "a pool of the user's",
    "a reason that we do not know",
    "no caching allocator",
    "torch's limit",
)


class Outcome:
    """Of one run. `torchs` has what torch itself counted, and the shape of its tree."""

    def __init__(self, torch, path, is_watched=True, **names):
        from torch._dynamo.utils import counters
        from torch._inductor import cudagraph_trees

        torch.compiler.reset()
        counters.clear()
        self.error, self.names = None, {}
        try:
            with cgi.watch() if is_watched else contextlib.nullcontext() as self.watch:
                self.names = runpy.run_path(str(path), names)
        except RuntimeError as error:
            self.error = str(error)

        def shape(node):
            return [node.wrapped_function.id.id, *(shape(each) for group in node.children.values() for each in group)]

        manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
        self.torchs = {
            "compilations": counters["stats"]["unique_graphs"],
            "skips": counters["inductor"]["cudagraph_skips"],
            "warm-ups": -1 - next(manager.warmup_node_counter) if manager else 0,
            "recordings": next(manager.graph_counter) if manager else 0,
            "tree": [shape(each) for each in manager.get_roots()] if manager else [],
        }
        self.cache_hits = counters["inductor"]["fxgraph_cache_hit"]

    @property
    def usage(self):
        return self.watch.summary().usage[0]

    def total(self, outcome):
        return sum(each.outcomes[outcome] for each in self.usage.functions)


@pytest.fixture(scope="module")
def torch():
    """torch collects garbage before each recording, and the compiler's own objects would make that slow."""
    module = pytest.importorskip("torch")
    module.compile(lambda t: t * 2, mode="reduce-overhead")(module.ones(4, 4, device="cuda"))
    gc.collect()
    gc.freeze()
    return module


@pytest.fixture
def run(torch):
    yield functools.partial(Outcome, torch)
    torch.compiler.reset()
    gc.collect()


def pool_bytes(torch):
    gc.collect()
    torch.cuda.empty_cache()
    return sum(each["total_size"] for each in torch.cuda.memory_snapshot() if any(each["segment_pool_id"]))


def assert_named(script, findings):
    ((line, rule, words),) = cases.marks(script)
    assert [(each.rule, each.line) for each in findings] == [(rule, line)], findings
    assert [each for each in words if each not in f"{findings[0].message} {findings[0].help}"] == [], findings


@pytest.mark.parametrize("name", FAULTS)
def test_a_reason_is_named_at_its_line_and_its_remedy_works(torch, run, name):
    if torch.__version__ < "2.14" and name.endswith(NEWER):
        pytest.skip("this release of torch does not have that reason")
    faulty = run(SCRIPTS[name], BAD=True)
    assert_named(SCRIPTS[name], faulty.watch.findings)
    if name.startswith("raises: "):
        assert f"cudagraph-inspector: `{faulty.watch.findings[0].subject}`, which" in faulty.error
    else:
        assert faulty.error is None and not faulty.names.get("right")
    if name.startswith("skipped: "):
        assert_named(SCRIPTS[name], run(SCRIPTS[name], BAD=True).watch.findings)
    mended = run(SCRIPTS[name], BAD=False)
    assert (mended.error, mended.watch.findings, mended.names.get("right", True)) == (None, [], True)
    assert mended.torchs["warm-ups"] and not mended.torchs["skips"]
    assert not any(each.pieces or each.stuck for each in mended.usage.functions)


@pytest.mark.parametrize("name", [name for name in SCRIPTS if name.startswith("right: ")])
def test_a_right_program_is_clean_and_has_the_recordings_that_it_has_unwatched(run, name):
    watched, plain = run(SCRIPTS[name]), run(SCRIPTS[name], is_watched=False)
    assert (watched.error, watched.watch.findings, watched.watch.findings.omissions) == (None, [], [])
    assert watched.torchs == plain.torchs
    assert watched.watch.summary().checked == len(watched.usage.tree) == plain.torchs["recordings"] > 0
    if not any(each.pieces for each in watched.usage.functions):
        counts = watched.total("warmed up"), watched.total("recorded")
        assert counts == (plain.torchs["warm-ups"], plain.torchs["recordings"])


@pytest.mark.parametrize("name", ["other outputs are alive each time", "detached outputs in a list"])
def test_watching_changes_no_recording_of_a_faulty_program(run, name):
    assert run(SCRIPTS[name], BAD=True).torchs == run(SCRIPTS[name], BAD=True, is_watched=False).torchs


def test_a_split_function_is_its_graphs_and_eager_stretches_in_order_also_from_the_cache(run):
    run(script := SCRIPTS["right: an operator that the user left out"])
    again = run(script)
    (account,) = again.usage.functions
    assert again.cache_hits and [bool(each.reasons) for each in account.pieces] == [False, True, False]
    assert "you chose that with the tag `cudagraph_unsafe` of `mine::outside`" in repr(again.watch.summary())


def test_the_tree_has_the_reason_on_each_branch_and_survives_saving_and_merging(run, tmp_path):
    outcome = run(SCRIPTS["other outputs are alive each time"], BAD=True)
    outcome.watch.save(tmp_path / "watch.json")
    loaded = cgi.load(tmp_path / "watch.json")
    assert loaded.usage == outcome.watch.trace.usage and repr(loaded.summary()) == repr(outcome.watch.summary())
    for first, usage in zip((0, 5), cgi.Trace.merged([loaded, loaded]).usage, strict=True):
        branches = [(each.parent, each.reason and each.reason.branch) for each in usage.tree]
        assert branches == [(None, None), (first, None), *[(first, "`kept` is still alive")] * 3]


def test_kernels_have_the_users_lines_and_the_memory_is_torchs_peak(torch, run):
    script = SCRIPTS["layers on lines of their own"]
    (graph,) = run(script).watch.trace.graphs
    snapshot = graph.snapshot
    lines = [snapshot.source[each["line"]].strip() for each in snapshot.nodes]
    assert lines == ["t = t @ first", "t = t.sin()", "t = t @ second", "return t.cumsum(0)"]
    temporaries = [each.nbytes for each in snapshot.memory().live_at(2) if "workspace" not in each.name]
    assert temporaries == [64 * 64 * 4, 64 * 32 * 4] and not snapshot.memory().notes


def test_an_unchanged_input_and_a_dropped_model_get_advice_whose_bytes_are_real(torch, run):
    script = SCRIPTS["an unchanged input and a dropped model"]
    faulty = run(script, BAD=True)
    advice = {each.rule: each for each in faulty.watch.summary().advice}
    assert "`table`" in advice["needless-copy"].message and "256 KiB a step" in advice["needless-copy"].message
    before = pool_bytes(torch)
    torch.compiler.reset()
    assert "reset() after dropping it, which would save 2 MiB" in advice["pool-waste"].help
    assert before - pool_bytes(torch) == 2 << 20
    mended = run(script, BAD=False)
    assert [each.usage.graphs[0].copied_bytes for each in (faulty, mended)] == [256 << 10, 0]
    assert "needless-copy" not in [each.rule for each in mended.watch.summary().advice]


def test_without_a_name_of_the_compilers_the_program_goes_on_and_does_not_pass(run):
    from cudagraph_inspector.integrations.pytorch import private

    script = SCRIPTS["right: a few sizes that are each used often"]
    with (
        mock.patch.dict(private.COMPILERS_NAMES[private.TREES], CUDAGraphNode="gone"),
        mock.patch.object(private.NAMES, "missing", []),
    ):
        outcome = run(script)
    assert outcome.error is None and outcome.torchs["recordings"] == 5
    assert any(each.rule == "watch-failed" and "CUDAGraphNode.gone" in each.message for each in outcome.watch.findings)
