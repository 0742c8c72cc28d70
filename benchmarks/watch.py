"""What the checks cost: the one before a replay, a verified replay, Deep Validity, and a watch's memory."""

import functools
import gc
import statistics
import sys
import time

import common
from common import report

import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy
from cudagraph_inspector.graphs.checker import Checker
from cudagraph_inspector.watching.watcher import WATCHER

print(toy.start())

import torch  # noqa: E402
import transformers  # noqa: E402

# The CPU time of all threads, the emulated device's too. Other load stays out of it.
medians = functools.partial(common.medians, clock=time.process_time)
torch.set_num_threads(1)


def llama(layers: int):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": layers, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes)).cuda().eval()


def repeated(job, times=200):
    return lambda: [job() for _ in range(times)]


def check() -> None:
    model = llama(32)
    ids, theirs = torch.zeros(1, 8, dtype=torch.long).cuda(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(ids, use_cache=False)
        with torch.cuda.graph(theirs, check_input_liveness=True):
            model(ids, use_cache=False)
        live = cgi.capture(lambda: model(ids, use_cache=False).logits, replay=1)
    jobs = (lambda: theirs._tracker.check_alive(theirs.pools())), Checker(live._record).refuse_unsafe_launch
    liveness, checking = medians(*map(repeated, jobs))
    report("a live graph's check before a replay / torch's check_input_liveness", checking / liveness, at_most=10)


def memory(graph_count: int = 500, replays: int = 1_000_000) -> None:
    """The watch hears of each replay, and the launch is left out."""
    x, pool, outputs = torch.ones(graph_count).cuda(), torch.cuda.graph_pool_handle(), []
    graphs = [torch.cuda.CUDAGraph() for _ in range(graph_count)]

    def capture(graph, rows):
        with torch.cuda.graph(graph, pool=pool):
            return rows * 2 + 1

    def blocks_after(count: int) -> int:
        for index in range(count):
            WATCHER.replays.launching(graphs[index % graph_count], 0)
        gc.collect()
        return sys.getallocatedblocks()

    start = blocks_after(0)
    with cgi.watch() as watch:
        outputs += [capture(graph, x[: size + 1]) for size, graph in enumerate(graphs)]
        early, late = blocks_after(replays // 100), blocks_after(replays - replays // 100)
    assert not watch.findings and sum(each.replays for each in watch.graphs) == replays
    report(
        f"Python's memory blocks for {graph_count} graphs, after {replays:,} replays / a hundredth",
        (late - start) / (early - start),
        at_most=1.1,
    )


def deep() -> None:
    def costs(layers: int) -> list[float]:
        model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(layers))).cuda().requires_grad_(False)
        x = torch.ones(2, 8).cuda()
        with cgi.capture(lambda: model(x)) as graph:
            return medians(lambda: cgi.capture(lambda: model(x)).close(), lambda: graph.validate(deep=True), rounds=3)

    (_, small), (capture, large) = costs(50), costs(500)
    report("Deep Validity / a capture, 500 layers", large / capture, at_most=4)
    report("Deep Validity, 500 / 50 layers", large / small, at_most=12)


def verify() -> None:
    """Each of a graph's first four replays is verified. The eager step runs with no watch."""
    decoder, ids = llama(4).requires_grad_(False), torch.zeros(1, 8, dtype=torch.long).cuda()
    model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(12))).cuda()
    optimizer, batch = torch.optim.Adam(model.parameters(), capturable=True), torch.ones(8, 32).cuda()

    def infer():
        return decoder(ids, use_cache=False).logits

    def train():
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    def waited(job):
        return lambda: (job(), torch.cuda.synchronize())

    for step, what in ((infer, "a 4-layer Llama"), (train, "a training step with Adam")):
        ratios = []
        for _ in range(9):
            (eager,) = medians(waited(step), rounds=5)
            with cgi.watch(verify=True) as watch:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    output = step()
                (verified,) = medians(waited(graph.replay), rounds=4)
            assert watch.summary().compared == 4 and not watch.findings and output is not None, watch.summary()
            ratios.append(verified / eager)
        report(f"a verified replay / an eager step, {what}", statistics.median(ratios), at_most=5)


for benchmark in (check, verify, deep, memory):
    if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
        benchmark()
