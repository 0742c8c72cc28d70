"""What a watch adds to a program: to work on the CPU, to an eager GPU operator, to a capture and to a replay."""

import contextlib
import itertools
import statistics
import sys
import time
from collections.abc import Callable
from unittest import mock

from common import report

import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy

print("Device:", toy.start())

import torch  # noqa: E402


def least_time(job: Callable[[], object], times: int, rounds: int = 10) -> float:
    """This thread's CPU time for one call, in the best round. Other load and the device's own thread stay out of it."""
    taken = []
    for _ in range(rounds):
        start = time.thread_time()
        for _ in range(times):
            job()
        taken.append((time.thread_time() - start) / times)
    return min(taken)


def captured(function: Callable[[], object], **options: object) -> tuple[torch.cuda.CUDAGraph, object]:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), **options):
        return graph, function()


@contextlib.contextmanager
def watching_a_graph(body: Callable[[], object]):
    with cgi.watch() as watch:
        graph, output = captured(body)
        graph.replay()
        torch.cuda.synchronize()
        yield
    assert len(watch.graphs) == 1 and not watch.findings


def without_and_with_a_watch(
    body: Callable[[], object], *jobs: Callable[[], object], times: int
) -> list[tuple[float, float]]:
    """The two take turns, so that a slow spell of the machine hits both alike."""
    plain, watched = [], []
    for _ in range(8):
        plain.append([least_time(job, times) for job in jobs])
        with watching_a_graph(body):
            watched.append([least_time(job, times) for job in jobs])
    return [(min(each[at] for each in plain), min(each[at] for each in watched)) for at in range(len(jobs))]


def cpu() -> None:
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    optimizer, batch, labels = torch.optim.Adam(model.parameters()), torch.randn(32, 64), torch.randint(10, (32,))

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch), labels).backward()
        optimizer.step()

    x = torch.ones(8).cuda()
    ((plain, watched),) = without_and_with_a_watch(lambda: x * 2, step, times=10)
    report("a small training step on the CPU, watched / not", watched / plain, at_most=1.5)


def operator() -> None:
    """Its result is empty, so it launches nothing and the device's cost stays out of the difference."""
    read, written, other, none = (torch.ones(rows, 8).cuda() for rows in (1, 1, 1, 0))
    small, operands = torch.ones(8), {"no graph uses": other, "a graph reads": read, "a graph writes": written}
    jobs = [lambda: small + small, *(lambda operand=operand: operand + none for operand in operands.values())]
    (unit, _), *costs = without_and_with_a_watch(lambda: written.copy_(read * 2), *jobs, times=100)
    for (plain, watched), whose, limit in zip(costs, operands, (10, 22, None), strict=True):
        what = f"host time added to a GPU operator that reads what {whose} / a whole small addition on the CPU"
        report(what, (watched - plain) / unit, at_most=limit)


def captures(count: int = 1000) -> None:
    """The two are many seconds apart, so each is counted in units of a fixed job that runs just after it.

    That job allocates nothing, or the state of the heap would move it.
    """
    x, ones = torch.ones(8).cuda(), b"\1" * 20_000
    for pool, where in ((torch.cuda.graph_pool_handle(), "in one pool"), (None, "each in a pool of its own")):
        graphs, taken, units = [], [], []
        with cgi.watch() as watch:
            for _ in range(count):
                start = time.thread_time()
                graphs.append(captured(lambda: x * 2 + 1, pool=pool))
                taken.append(time.thread_time() - start)
                units.append(least_time(lambda: all(map(abs, ones)), times=1, rounds=3))
        assert len(watch.graphs) == count and not watch.findings
        costs = [each / unit for each, unit in zip(taken, units, strict=True)]
        early, late = (statistics.median(costs[end - 20 : end]) for end in (count // 10, count))
        report(f"watched capture {count:,} / capture {count // 10}, all alive, {where}", late / early, at_most=1.5)


def llama(layers: int, attention: str, is_named: bool = True) -> Callable[[], object]:
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": layers, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=64, attn_implementation=attention, **sizes)
    model, ids = transformers.LlamaForCausalLM(config).cuda().eval(), torch.zeros(1, 8, dtype=torch.long).cuda()
    model.requires_grad_(False)
    # With a mask of its own, the model copies nothing from the host.
    mask = torch.zeros(1, 1, 8, 8).cuda()
    model(ids, attention_mask=mask, use_cache=False)
    if is_named:
        return lambda: model(ids, attention_mask=mask, use_cache=False).logits
    # The watch cannot tell what a built-in function will return, so it meets the model under no name.
    models = itertools.repeat(model)
    return lambda: next(models)(ids, attention_mask=mask, use_cache=False).logits


def once(job: Callable[[], object]) -> float:
    """This thread's CPU time for one call, on an idle device."""
    torch.cuda.synchronize()
    return least_time(job, times=1, rounds=1)


def replay() -> None:
    """The graph is really launched each time, which leaves the caches as cold as they are in a program."""
    for attention, is_named in (("eager", True), ("sdpa", True), ("sdpa", False)):
        forward, theirs = llama(32, attention, is_named), torch.cuda.CUDAGraph()
        with torch.cuda.graph(theirs, check_input_liveness=True):
            forward()
        launch, taken = torch.cuda.CUDAGraph.replay, []

        def timed_launch(graph: object, launch: Callable[[object], None] = launch, taken: list[float] = taken) -> None:
            taken.append(least_time(lambda: launch(graph), times=1, rounds=1))

        with mock.patch.object(torch.cuda.CUDAGraph, "replay", timed_launch), cgi.watch() as watch:
            ours, logits = captured(forward)
            added, liveness = [], []
            for _ in range(25):
                added.append(once(ours.replay) - taken[-1])
                launch(ours)
                liveness.append(once(lambda theirs=theirs: theirs._tracker.check_alive(theirs.pools())))
        assert not watch.findings and watch.graphs[0].replays == 25 and logits.shape == (1, 8, 64)
        what = (
            f"what a watch adds to a replay / torch's check_input_liveness, 32-layer Llama with {attention} attention"
        )
        what += "" if is_named else " and no name"
        report(what, statistics.median(added) / statistics.median(liveness), at_most=5)


def capture() -> None:
    layers = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(32, 4, 64) for _ in range(8))).cuda()
    tokens = torch.ones(8, 1, 32).cuda()
    layers(tokens)
    for name, forward in (("Llama", llama(8, "sdpa")), ("torch.nn transformer", lambda: layers(tokens))):
        bare = min(once(lambda forward=forward: captured(forward)) for _ in range(6))
        with cgi.watch() as watch:
            watched = min(once(lambda forward=forward: captured(forward)) for _ in range(6))
        assert not watch.findings
        report(f"a watched capture / a bare one, 8-layer {name}", watched / bare, at_most=3)


def families(count: int = 400) -> None:
    """A runner's helper makes the graphs twenty at a time, in a comprehension."""

    class Runner:
        def __init__(self) -> None:
            self.x, self.pool, self.graphs = torch.ones(count, 4).cuda(), torch.cuda.graph_pool_handle(), {}

        def capture(self, rows: int) -> object:
            return captured(lambda: self.x[:rows] * 2 + 1, pool=self.pool)

        def grow(self, first: int) -> None:
            self.graphs |= {rows: self.capture(rows) for rows in range(first, first + 20)}

    runner, ones, costs = Runner(), b"\1" * 20_000, []
    with cgi.watch() as watch:
        for first in range(1, count, 20):
            costs.append(once(lambda first=first: runner.grow(first)) / least_time(lambda: all(map(abs, ones)), 1, 9))
    assert len(watch.graphs) == count and not watch.findings
    early, late = statistics.median(costs[:3]), statistics.median(costs[-3:])
    report(f"watched capture {count} / capture 40, made by a helper in a comprehension", late / early, at_most=1.5)


# The captures come last: torch 2.14's own liveness check crashes Python once a pool's number is above 256.
for benchmark in (cpu, operator, replay, capture, families, captures):
    if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
        benchmark()
