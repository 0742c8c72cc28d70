"""Probes on a live graph: what they keep, when they stop a run, and that they change nothing else."""

import math
import random

import numpy as np
import pytest

import cudagraph_inspector as cgi

COUNT = "toy.add(y, x, out=y)"


def test_a_probe_keeps_the_last_values_and_the_statistics_of_all(nb, tmp_path):
    graph = nb.capture(COUNT)
    graph.replay(2)
    probe = graph.probe("y", keep=3)
    graph.replay(700)
    assert probe.replays == [700, 701, 702] and [value[-1] for value in probe.values] == [700, 701, 702]
    assert probe.stats == [(n, n, n, n, 0, 0) for n in range(3, 703)] and graph.probes == {"y": probe}
    graph.verify()
    graph.step()
    graph.replay(locate=True)
    assert [(stats.replay, stats.max) for stats in probe.stats[-2:]] == [(702, 702), (704, 704)]
    graph.save(tmp_path / "graph.json")
    (plot,) = cgi.load(tmp_path / "graph.json").probes
    assert (plot.name, plot.first, plot.width, plot.points[0], plot.points[-1][1]) == ("y", 3, 16, (3, 18, 0, 0), 704)
    probe.remove()
    graph.replay()
    assert not graph.probes and probe.replays[-1] == 704 and graph._launcher._handles.probed is None


@pytest.mark.parametrize(("stop", "replay"), [("nan", 128), (lambda value: value.max() > 1000, 10)])
def test_a_run_ends_at_the_replay_where_the_condition_holds(nb, stop, replay):
    graph = nb.capture("toy.scale(x, 2.0, out=x)")
    probe = graph.probe("x", stop=stop)
    result = graph.replay(10_000)
    assert (result.stopped_by, probe.stopped_at, result.done, graph.replays) == (probe, replay, replay, replay)
    assert probe.values[-2][0] == 2.0 ** (replay - 1) and nb.value("x") == probe.values[-1][0]
    assert f"`x` stopped replay {replay}" in repr(result) and f"replay {replay - 1}: " in repr(result)


def test_a_probe_goes_on_after_an_update(nb):
    nb.run("gain = 2.0")
    graph = nb.capture("z = toy.scale(x, gain)", "--replay")
    probe = graph.probe("z")
    graph.replay()
    nb.run("gain = 3.0")
    graph.update()
    graph.replay()
    assert (probe.replays, probe.values[0][0]) == ([1], 3)


def test_bad_requests_are_refused(nb):
    graph = nb.capture(COUNT)
    for complaint, options in {"keep must be": {"keep": 0}, "`stop` is": {"stop": "inf"}}.items():
        with pytest.raises(cgi.OptionError, match=complaint):
            graph.probe("y", **options)
    graph.probe("y", stop=lambda value: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        graph.replay(5)
    assert graph.replays == 1
    with pytest.raises(cgi.InspectorError, match="cannot clone"):
        nb.capture("t = check(cuda.cuMemAllocAsync(1024, cgi.stream()))\ny.zero()").probe("y")


@pytest.mark.libraries
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "int64", "uint8", "bool"])
def test_statistics_are_numpys_for_each_type_and_layout(nb, torch, dtype):
    nb.run(f"a = (torch.randn(5, 40, 30) * 40).to(torch.{dtype}).cuda()\nb = a.clone()")
    if "float" in dtype:
        nb.run("a[1, 2, :6] = torch.tensor([torch.nan, 0, torch.inf, 0, -torch.inf, 0])")
    graph = nb.capture("b.permute(2, 0, 1)[::2, 1:].copy_(a.permute(2, 0, 1)[::2, 1:])")
    probes = {"a": graph.probe("a"), "a.permute(2, 0, 1)[::2, 1:]": graph.probe(0)}
    graph.replay()
    for code, probe in probes.items():
        expected = nb.run(f"{code}.double().cpu().numpy()")
        finite, (stats,) = expected[np.isfinite(expected)], probe.stats
        assert np.array_equal(probe.values[0], expected, equal_nan=True)
        assert stats[1:3] + stats[4:] == (
            finite.min(),
            finite.max(),
            np.isnan(expected).sum(),
            np.isinf(expected).sum(),
        )
        assert math.isclose(stats.mean, finite.mean(), abs_tol=1e-9)


@pytest.mark.libraries
def test_results_and_random_numbers_stay_as_they_were(nb, torch):
    graph = nb.capture("y = torch.nn.functional.dropout(x, 0.5) * 3 + 1")

    def run():
        torch.manual_seed(1)
        return [graph.replay() and graph.read("y").tolist() for _ in range(3)], torch.cuda.get_rng_state().tolist()

    plain, probe = run(), graph.probe(0)
    assert run() == plain and [(value * 3 + 1).tolist() for value in probe.values] == plain[0]
    assert plain[0][0] != plain[0][1]


@pytest.mark.libraries
def test_an_adopted_graph_is_probed_unless_only_its_owner_can_draw_for_it(nb, torch):
    nb.run("""
        plain, drawing = (torch.cuda.CUDAGraph(keep_graph=True) for _ in range(2))
        with torch.cuda.graph(plain):
            x += 1
        with torch.cuda.graph(drawing):
            noise = torch.rand_like(x)
        plain, drawing = cgi.adopt(plain), cgi.adopt(drawing)
    """)
    probe = nb["plain"].probe("x")
    nb["plain"].replay(2)
    assert [stats.max for stats in probe.stats] == [2, 3]
    with pytest.raises(cgi.InspectorError, match="new random numbers"):
        nb["drawing"].probe("noise")


@pytest.mark.libraries
@pytest.mark.parametrize("seed", range(4))
def test_on_random_graphs_each_probe_equals_the_eager_intermediate(torch, seed):
    from support.random_steps import random_steps

    steps = random_steps(random.Random(seed))
    with cgi.capture(steps.run, warmup=1) as graph:
        temporaries = [buffer.address for buffer in graph.snapshot.buffers if buffer.role == "temporary"]
        assert len(set(temporaries)) < len(temporaries) and max(degree for _, degree in graph.graph.out_degree) > 1
        probes = [graph.probe(number) for number in graph.graph]
        for _ in range(2):
            steps.refill()
            graph.replay()
            for probe, expected in zip(probes, steps.intermediates(), strict=True):
                assert np.array_equal(probe.values[-1], expected)


@pytest.mark.libraries
def test_a_kernel_with_no_source_has_the_buffer_that_it_is_first_to_use_as_its_output(nb, cupy):
    nb.run("x = cp.ones(4, 'f4')")
    graph = nb.capture("y = x * 2\nz = y + x", "--warmup 1")
    probes = [graph.probe(0), graph.probe(1)]
    graph.replay()
    assert [probe.values[0][0] for probe in probes] == [2, 3]
