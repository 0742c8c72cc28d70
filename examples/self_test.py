"""The checks of `cudagraph-inspector doctor`. Each is a small program that uses a feature as you would.

To add one, write a function that asserts what should happen, and put `@check` on it with the modules that it needs.
Each runs in a process of its own, from a copy of this file, so that it counts as the user's code:

    python self_test.py NAME [--emulate]
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cudagraph_inspector as cgi


class Check(NamedTuple):
    function: Callable[[], None]
    needs: tuple[str, ...]


CHECKS: dict[str, Check] = {}


def check(*needs: str) -> Callable[[Callable[[], None]], None]:
    def register(function: Callable[[], None]) -> None:
        CHECKS[function.__name__.replace("_", "-")] = Check(function, needs)

    return register


def start_toy() -> Any:
    """Start and return the toy array library, which needs only cuda.bindings."""
    from cudagraph_inspector.examples import toy

    assert (toy.start() == "emulated") == ("--emulate" in sys.argv)
    return toy


def faults_in(report: cgi.Report) -> list[str]:
    return [finding.rule for finding in report.faults]


@check()
def capture_and_draw() -> None:
    toy = start_toy()
    x, y = toy.Array(1024, 1.0), toy.Array(1024, 0.0)
    with cgi.capture(lambda: toy.scale(x, 2.0, out=y), replay=1) as graph, tempfile.TemporaryDirectory() as folder:
        assert y.numpy()[0] == 2 and not faults_in(graph.validate())
        graph.save(path := Path(folder, "graph.json"))
        assert {buffer.name for buffer in cgi.load(path).buffers} == {"x", "y"} and "scale" in graph.to_svg()


@check()
def cell_magic() -> None:
    from IPython.core.interactiveshell import InteractiveShell

    toy, shell = start_toy(), InteractiveShell.instance()
    shell.user_ns.update(toy=toy, x=toy.Array(1024, 1.0))
    for cell in ("%load_ext cudagraph_inspector", "%%cudagraph graph --replay\ny = toy.scale(x, 2.0)"):
        shell.run_cell(cell).raise_error()
    assert shell.user_ns["y"].numpy()[0] == 2 and shell.user_ns["graph"].graph.nodes[0]["line"]


@check()
def rules() -> None:
    toy = start_toy()
    x, y, factor = toy.Array(1024, 1.0), toy.Array(1024, 0.0), 2.0
    with cgi.capture(lambda: toy.scale(x, factor, out=y), retain=False) as graph:
        factor = 3.0
        assert faults_in(graph.validate()) == ["frozen-value"]
        x = None
        assert "freed-buffer" in faults_in(graph.validate())


@check()
def broken_capture() -> None:
    toy = start_toy()
    x = toy.Array(1024, 1.0)
    try:
        cgi.capture(x.numpy)
    except cgi.CaptureError as error:
        assert error.findings
    else:
        raise AssertionError("a synchronous copy was captured")
    assert cgi.capture(lambda: toy.scale(x, 2.0), replay=1).output.numpy()[0] == 2


@check()
def update() -> None:
    toy = start_toy()
    x, factors = toy.Array(1024, 1.0), [2.0]
    with cgi.capture(lambda: [toy.scale(x, factor, out=x) for factor in factors]) as graph:
        factors[0] = 3.0
        assert graph.update().ok
        graph.replay()
        factors.append(4.0)
        assert x.numpy()[0] == 3 and graph.update().result == "TOPOLOGY_CHANGED"


@check()
def verify() -> None:
    toy = start_toy()
    x, factor = toy.Array(1024, 1.0), 2.0
    with cgi.capture(lambda: toy.scale(x, factor, out=x)) as graph:
        assert graph.verify().ok
        factor = 3.0
        assert graph.verify().differences and x.numpy()[0] == 1


@check()
def step_first_nan_and_profile() -> None:
    toy = start_toy()
    x, y = toy.Array(1024, 1e30), toy.Array(1024, 0.0)
    with cgi.capture(lambda: (toy.relu(x, out=y), toy.scale(y, 1e30, out=y), y.zero())) as graph:
        assert graph.find_nan() == 1 and min(graph.profile().node_us.values()) > 0
        graph.step()
        assert graph.read("y")[0] == graph.read("x")[0]


@check()
def probes() -> None:
    toy = start_toy()
    x, y = toy.Array(4096, 1.0), toy.Array(4096, 0.0)
    with cgi.capture(lambda: (toy.scale(x, 2.0, out=x), y.copy_(x), y.zero())) as graph:
        # The next node overwrites this value, so the probe must run between the two.
        probe = graph.probe(1, keep=2, stop="nan")
        assert graph.replay(1000).stopped_by is probe and probe.replays == [127, 128]
        assert (probe.values[0] == 2.0**127).all() and (probe.stats[2].mean, probe.stats[-1].infs) == (8, 4096)


@check()
def edits() -> None:
    toy = start_toy()
    x, y, other = toy.Array(1024, 1.0), toy.Array(1024, 0.0), toy.Array(1024, 3.0)
    with cgi.capture(lambda: (toy.scale(x, 2.0, out=y), toy.add(y, x, out=y)), replay=1) as graph:
        for change, expected in [
            (lambda: graph.edit(0, "factor", 4.0), 5),
            (lambda: graph.rebind("x", other), 15),
            (lambda: graph.disable(1), 12),
            (graph.undo, 15),
        ]:
            change()
            graph.replay()
            assert y.numpy()[0] == expected


@check("torch")
def torch_edits() -> None:
    import torch

    x, weight = torch.ones(8, 8, device="cuda"), torch.eye(8, device="cuda")
    with cgi.capture(lambda: (x * 0.375) @ weight.t(), warmup=1) as graph:
        weight = weight * 3
        graph.edit(0, "other", 2.0)
        graph.rebind("weight")
        graph.replay()
        assert graph.output.tolist() == [[6] * 8] * 8


@check("torch")
def torch_watch_probes() -> None:
    import torch

    model, x = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Softmax(0)), torch.ones(64, device="cuda")
    with cgi.watch(probes=["*"]) as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = model(x)
        for value in (1, 2, torch.nan):
            x.fill_(value)
            graph.replay()
    assert y.isnan().all() and faults_in(watch.findings) == ["not-finite"]
    assert "`model[0]` is the first probed place with a NaN, in replay 3" in watch.findings.faults[0].message


@check("torch")
def torch_capture() -> None:
    import torch

    x = torch.ones(4, 4, device="cuda")
    with cgi.capture(lambda: (x @ x).relu() + 1, warmup=1) as graph:
        x.fill_(2)
        graph.replay()
        assert graph.output.tolist() == [[17] * 4] * 4


@check("torch")
def torch_training_step() -> None:
    import torch

    model, x = torch.nn.Sequential(torch.nn.Conv1d(4, 4, 3), torch.nn.Linear(6, 2)).cuda(), torch.rand(2, 4, 8).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    with cgi.capture(step, warmup=2) as graph:
        assert not faults_in(graph.validate()) and graph.verify().ok
        assert {"forward", "backward", "optimizer"} <= {phase for _, phase in graph.graph.nodes(data="phase")}
        assert graph.profile().is_rough != graph.is_hardware, "CUPTI gave no times"


@check("torch")
def torch_watch() -> None:
    import torch

    x, graph = torch.arange(4.0).cuda(), torch.cuda.CUDAGraph()
    with cgi.watch(verify=True) as watch:
        with torch.cuda.graph(graph):
            y = x * 2
        graph.replay()
        assert y.tolist() == [0, 2, 4, 6] and not faults_in(watch.findings) and watch.summary().compared
        # torch passes these operators their scalars in ways that a dispatch hook can break.
        assert (2**x).tolist() == [1, 2, 4, 8] and torch.bucketize(1.5, x) == 2 and torch.isin(3, x)
        x = torch.zeros(4).cuda()
        graph.replay()
    assert {"rebound-variable", "freed-buffer"} & set(faults_in(watch.findings))


@check("torch", "triton")
def torch_compile() -> None:
    import torch

    x, compiled = torch.rand(64).cuda(), torch.compile(lambda t: t.sin() * 2, mode="reduce-overhead")
    with cgi.watch() as watch:
        for _ in range(4):
            torch.testing.assert_close(compiled(x), x.sin() * 2)
    assert watch.summary().checked == 1 and watch.summary().replays and not faults_in(watch.findings)


@check("torch")
def torch_nccl() -> None:
    import torch
    import torch.distributed as dist

    x, graph = torch.ones(1024).cuda(), torch.cuda.CUDAGraph()
    with cgi.watch() as watch:
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=x.device)
        dist.all_reduce(x, dist.ReduceOp.AVG)
        with torch.cuda.graph(graph):
            x += 1
            dist.all_reduce(x, dist.ReduceOp.AVG)
        graph.replay()
        assert x.tolist() == [2] * 1024
        graph.reset()
        dist.destroy_process_group()
    assert watch.summary().replays == 1 and not faults_in(watch.findings)


@check("cupy")
def cupy_capture() -> None:
    import cupy

    x = cupy.ones(4, "f4")
    with cgi.capture(lambda: x * 2 + 1, warmup=1) as graph:
        x.fill(2)
        graph.replay()
        assert graph.output.tolist() == [5] * 4


@check("warp")
def warp_capture() -> None:
    import warp as wp

    source, target = wp.ones(4, device="cuda"), wp.zeros(4, device="cuda")
    with cgi.watch() as watch:
        with wp.ScopedCapture("cuda") as capture:
            wp.copy(target, source)
        source.fill_(2)
        wp.capture_launch(capture.graph)
    assert target.numpy().tolist() == [2] * 4 and watch.summary().replays == 1


@check("cuda.core")
def cuda_core_capture() -> None:
    from cuda.core import Device

    with cgi.watch() as watch:
        device = Device()
        device.set_current()
        stream = device.create_stream()
        source, target = device.allocate(64, stream=stream), device.allocate(64, stream=stream)
        builder = stream.create_graph_builder().begin_building()
        target.copy_from(source, stream=builder)
        builder.end_building().complete().launch(stream)
        stream.sync()
    assert watch.summary().replays == 1


if __name__ == "__main__":
    if "--emulate" in sys.argv:
        cgi.emulator.install()
    CHECKS[sys.argv[1]].function()
    assert not cgi.emulator.take_crashes()
