"""Where a step's launches and memory go, and the advice on it. Promised bytes are held against torch's own."""

import gc
import random
import re

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.analysis.allocator import reserved_bytes
from cudagraph_inspector.analysis.steady_step import steady_step
from cudagraph_inspector.model.steps import ReplayInterval
from cudagraph_inspector.watching.watcher import WATCHER
from support import settings

libraries = pytest.mark.libraries
MIB = 1 << 20


def captured(torch, function, **options):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), **options):
        output = function()
    return graph, output


def advice(watch, rule):
    assert not watch.findings
    return [each for each in watch.summary().advice if each.rule == rule]


def kernels(tensor, count):
    for _ in range(count):
        tensor = tensor * 2
    return tensor


@libraries
@pytest.mark.parametrize(("steps", "inside", "is_advised"), [(10, 2, True), (9, 2, False), (10, 8, False)])
def test_a_step_is_counted_by_line_and_advised_on_after_ten(torch, steps, inside, is_advised):
    x = torch.ones(4, device="cuda")
    with cgi.watch() as watch:
        graph, y = captured(torch, lambda: kernels(x, inside))
        for step in range(steps):
            x.copy_(torch.empty_like(x))
            graph.replay()
            kernels(y, 6)[0].item()
            if step == 4:
                kernels(y, 50).cpu()
        kernels(y, 100)
    step = watch.summary().usage[0].step
    assert (step.count, step.replays, step.in_graphs) == (steps, 1, inside)
    assert [(each.place.quoted.text, each.kernels, each.copies, each.waits) for each in step.lines] == [
        ("tensor = tensor * 2", 6, 0, 0),
        ("kernels(y, 6)[0].item()", 0, 1, 1),
        ("x.copy_(torch.empty_like(x))", 0, 1, 0),
    ]
    said = [each.message.partition(".")[0] for each in advice(watch, "outside-graphs")]
    assert said == ["Each step has 7 launches outside graphs and 2 in them"] * is_advised


@libraries
def test_advice_is_in_the_order_of_what_it_saves_and_fails_no_run(torch, tmp_path, capsys):
    from cudagraph_inspector.frontends.cli import main

    x = torch.ones(4, device="cuda")
    with cgi.watch() as watch:
        (graph, y), _idle = (captured(torch, lambda: x * 2) for _ in range(2))
        for _ in range(10):
            graph.replay()
            kernels(y, 9)[0].item(), y[1].item(), y[2].item()
    assert [each.message[:15] for each in watch.summary().advice][:2] == ["Each step has 9", "Each step waits"]
    assert [each.rule for each in watch.summary().advice][2:] == ["pool-waste"] and not watch.findings
    watch.save(tmp_path / "watch.json")
    assert main(["check", "--strict", str(tmp_path / "watch.json")]) == 0 and "3 times" in capsys.readouterr().out


@libraries
@pytest.mark.parametrize("between", [0, 1])
def test_tiny_graphs_in_a_row_should_be_merged(torch, between):
    x, pool = torch.ones(4, device="cuda"), torch.cuda.graph_pool_handle()
    with cgi.watch() as watch:
        layers = [captured(torch, lambda: x.mul_(1).add_(0), pool=pool)[0] for _ in range(5)]
        for _ in range(10):
            for at, layer in enumerate(layers):
                layer.replay()
                kernels(x, between * (at == 2))
            x.sum().item()
    assert watch.summary().usage[0].step.replays == 5
    said = [each.message.partition(":")[0] for each in advice(watch, "small-graphs")]
    assert said == ["Each step replays 5 graphs in a row, with only 10 launches in all"] * (not between)


@libraries
@pytest.mark.parametrize("change", ["", "source", "source's data", "target", "in the graph", "another", "inference"])
def test_only_a_copy_that_changes_nothing_is_needless(torch, change):
    with torch.inference_mode(change == "inference"), cgi.watch() as watch:
        table, other, static = (torch.ones(MIB // 4, device="cuda") for _ in range(3))
        graph, _ = captured(torch, lambda: static.add_(1) if change == "in the graph" else static[:4] * 2)
        for step in range(11):
            static.copy_(other if change == "another" and step % 2 else table)
            graph.replay()
            changed = {"source": table, "inference": table, "source's data": table.data, "target": static}.get(change)
            changed is None or changed[:1].add_(1)
    assert watch.summary().usage[0].graphs[0].copied_bytes == MIB
    said = [each.message for each in advice(watch, "needless-copy")]
    assert [each.startswith("`table`") and "1 MiB a step" in each for each in said] == [True] * (not change)
    assert len(advice(watch, "small-graphs")) == 1


@libraries
def test_a_family_shows_how_much_of_each_graph_was_padding(torch):
    ids, pool = torch.zeros(8, 2, device="cuda"), torch.cuda.graph_pool_handle()
    with cgi.watch() as watch:
        graphs = {size: captured(torch, lambda size=size: ids[:size] * 2, pool=pool) for size in (8, 4, 2)}
        for rows in (5, 7, 4, 4, 5, 7):
            ids[:rows] = torch.ones(rows, 2, device="cuda")
            graphs[8 if rows > 4 else 4][0].replay()
    usage = watch.summary().usage[0]
    assert [(e.replays, e.copied_bytes, e.padding) for e in usage.graphs] == [(4, 48, 0.25), (2, 32, 0), (0, 0, None)]
    assert usage.step.replays == 1 and "25% of it was padding" in repr(watch.summary())


def pool_bytes(torch):
    gc.collect(1)
    torch.cuda.empty_cache()
    return sum(each["total_size"] for each in torch.cuda.memory_snapshot() if any(each["segment_pool_id"]))


@libraries
@pytest.mark.parametrize(
    ("faulty", "mended", "words"),
    [
        (([12, 16, 24], True, 3), ([24, 16, 12], True, 3), "Capture the largest first"),
        (([14, 3, 12], False, 3), ([14, 12, 3], True, 3), "the largest first, with one pool"),
        (([12, 30], True, 1), ([12], True, 1), "only when it is first needed"),
    ],
)
def test_the_bytes_that_pool_waste_promises_are_saved(torch, faulty, mended, words):
    def run(sizes, shares, replayed):
        before, pool = pool_bytes(torch), torch.cuda.graph_pool_handle() if shares else None
        with cgi.watch() as watch:
            make = lambda size: torch.empty(size * MIB // 4, device="cuda")[:4].fill_(1) * 2  # noqa: E731
            graphs = [captured(torch, lambda size=size: make(size), pool=pool) for size in sizes]
            for graph, _ in graphs[:replayed]:
                graph.replay()
            torch.cuda.synchronize()
        assert sum(each.reserved for each in watch.summary().usage[0].pools) == pool_bytes(torch) - before
        return pool_bytes(torch) - before, advice(watch, "pool-waste"), watch.summary().usage[0].pools

    (held, said, pools), (now, still, _) = run(*faulty), run(*mended)
    (promised,) = [re.search(r"save ([\d.]+) MiB", each.help)[1] for each in said if words in each.help]
    assert held - now == pytest.approx(float(promised) * MIB, rel=0.2) and not still
    assert max(each.needed for each in pools) == pytest.approx(max(faulty[0]) * MIB, rel=0.01)
    assert sum(nbytes for each in pools for _, nbytes in each.growth) == held


@libraries
def test_the_model_of_the_allocator_reserves_what_torchs_does(torch):
    chance, pool = random.Random(7), torch.cuda.graph_pool_handle()

    def churn():
        alive = [torch.zeros(1, device="cuda")]
        for _ in range(25):
            nbytes = int(chance.choice((0.01, 0.6, 3, 14)) * MIB * chance.uniform(0.5, 1.5))
            alive.append(torch.empty(nbytes, dtype=torch.uint8, device="cuda"))
            if chance.random() < 0.7:
                del alive[chance.randrange(len(alive))]
        return alive[0]

    with cgi.watch() as watch:
        graphs = [captured(torch, churn, pool=pool) for _ in range(4)]
    records = list(watch.log.graphs)
    modelled = reserved_bytes([each.allocations for each in records], keeps_outputs=True)
    assert len(graphs) == 4 and modelled == pytest.approx(records[-1].snapshot.pool_bytes, rel=0.1)


@libraries
def test_times_are_stated_only_on_a_gpu(torch, monkeypatch):
    def step_of_a_run():
        x = torch.ones(4, device="cuda")
        with cgi.watch() as watch:
            graph, y = captured(torch, lambda: x * 2)
            for _ in range(24):
                graph.replay()
                (y + 1).sum().item()
        return watch.summary().usage[0].step

    assert (step_of_a_run().times is not None) == settings.on_gpu
    monkeypatch.setattr(WATCHER.steps, "times_emulated", True)
    times = (step := step_of_a_run()).times
    assert times.steps >= 4 and min(times.in_graphs, times.in_eager) > 0 and "idle" in step.sentences[1]


@pytest.mark.parametrize(
    ("graphs", "lines", "replays"),
    [
        ("abc" * 10, "__s" * 10, 3),
        ("abc" * 10, "_" * 30, 3),
        # Batch sizes in turn and at random; micro-batches before an optimiser; layers in two sizes.
        ("abc" * 10, "s" * 30, 1),
        ("aababbbaabaaabbabbaa", "s" * 20, 1),
        ("aaaab" * 10, "____s" * 10, 5),
        # One graph twice, or twelve times, before an optimiser.
        ("aa" * 10, "_s" * 10, 2),
        ("a" * 48, ("_" * 11 + "s") * 4, 12),
        ("abcabcABCabcABCABCABCabcabc", "__s" * 9, 3),
    ],
)
def test_the_step_is_found_from_the_order_of_the_replays(graphs, lines, replays):
    work = {"_": {}, "s": {("a.py", 1, "f"): [1, 0, 0]}}
    stretches = [ReplayInterval(ord(graph), lines=work[line]) for graph, line in zip(graphs, lines, strict=True)]
    step = steady_step(stretches, dict.fromkeys(map(ord, graphs), 0), [1]).step
    assert (step.replays, step.count, step.eager.kernels) == (replays, len(graphs) // replays, int("s" in lines))


@pytest.mark.parametrize("graphs", ["abcde", "abacb", "aabba", "abbacbcaabca"])
def test_replays_that_do_not_repeat_are_no_step(graphs):
    assert steady_step([ReplayInterval(ord(each)) for each in graphs], dict.fromkeys(map(ord, graphs), 0), [1]) is None


def test_a_log_line_now_and_then_does_not_lengthen_the_step():
    stretches = [ReplayInterval(0, lines={} if at % 50 else {("a.py", 1, "f"): [2, 1, 1]}) for at in range(400)]
    assert steady_step(stretches, {0: 0}, [100]).step.replays == 1


@libraries
def test_two_replays_and_an_eager_optimiser_are_one_step(torch):
    x = torch.ones(4, device="cuda")
    with cgi.watch() as watch:
        graph, y = captured(torch, lambda: kernels(x, 5))
        for _ in range(10):
            for _ in range(2):
                graph.replay()
            kernels(y, 12)
    assert "10 of its 22 launches in graphs (45%), in 2 replays" in repr(watch.summary())
    assert advice(watch, "outside-graphs")


@libraries
def test_copies_count_alike_inside_and_outside_a_graph(torch):
    x, y = torch.ones(4, device="cuda"), torch.ones(4, device="cuda")

    def work():
        return x * 2, [y.copy_(x) for _ in range(10)]

    with cgi.watch() as watch:
        graph, _ = captured(torch, work)
        for _ in range(10):
            graph.replay()
            work()
    assert watch.summary().usage[0].step.share == 0.5


@libraries
@pytest.mark.parametrize("replays", [0, 2])
def test_the_pools_of_dropped_graphs_are_not_counted(torch, replays):
    with cgi.watch() as watch:
        for _ in range(3):
            kept = captured(torch, lambda: torch.ones(4 * MIB, device="cuda"))
            for _ in range(replays):
                kept[0].replay()
    summary = watch.summary()
    assert [each.reserved for each in summary.usage[0].pools] == [summary.pool_bytes] and summary.pool_bytes < 20 * MIB


@libraries
@pytest.mark.parametrize("captures_again", [True, False])
def test_a_mended_cell_gets_its_own_step_and_advice(nb, torch, captures_again):
    capture = "graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph): out = x * 2\n"
    loop = "for _ in range({}):\n    graph.replay()\n    for _ in range({}): out + 1"
    nb.run("w = cgi.watch()")
    with nb["w"] as watch:
        nb.run(capture + loop.format(40, 9))
        assert advice(watch, "outside-graphs")
        nb.run(capture * captures_again + loop.format(4, 0))
    assert watch.summary().usage[0].step.share == 1 and not advice(watch, "outside-graphs")


@libraries
def test_no_step_is_given_where_eager_work_is_not_seen(torch):
    x = torch.ones(4, device="cuda")
    with cgi.watch(ops=False) as watch:
        graph, y = captured(torch, lambda: x * 2)
        for _ in range(10):
            graph.replay()
            kernels(y, 6)
    assert watch.summary().usage[0].step is None and "10 replays of 1 launch" in repr(watch.summary())
