"""What a watch costs while a serving engine starts: one piecewise graph for each layer and each batch size."""

import dataclasses
import gc
import sys
import tempfile
import time
from pathlib import Path

import common
import psutil
from common import report

import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy

print(toy.start())

import torch  # noqa: E402

SIZES, PIECES, WIDTH = 67, 61, 16
torch.set_num_threads(1)


@dataclasses.dataclass(frozen=True)
class Batch:
    num_tokens: int


@dataclasses.dataclass
class Entry:
    graph: torch.cuda.CUDAGraph
    input_addresses: list[int]
    output: torch.Tensor | None = None


class Config:
    """Like vLLM's, it has a few thousand settings, and leads to every layer."""

    def __init__(self) -> None:
        self.sections = [{f"setting_{index}": index for index in range(100)} for _ in range(30)]
        self.layers: dict[str, torch.nn.Module] = {}


class Layer(torch.nn.Module):
    def __init__(self, config: Config | None) -> None:
        super().__init__()
        self.config, self.weight = config, torch.nn.Parameter(torch.eye(WIDTH).cuda(), requires_grad=False)
        self.weight.loader = self.load

    def load(self, values: torch.Tensor) -> None:
        self.weight.copy_(values)


class Piece:
    def __init__(self, config: Config | None, pool: tuple[int, int]) -> None:
        self.config, self.pool, self.entries = config, pool, {}

    def __call__(self, batch: Batch, *args: torch.Tensor) -> torch.Tensor:
        if entry := self.entries.get(batch):
            entry.graph.replay()
            return entry.output
        entry = self.entries[batch] = Entry(torch.cuda.CUDAGraph(), [tensor.data_ptr() for tensor in args])
        entry.graph.capture_begin(self.pool)
        output = self.compute(*args)
        entry.graph.capture_end()
        entry.output = output
        return output

    def compute(self, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return (hidden @ weight).relu() + hidden


class Engine(torch.nn.Module):
    def __init__(self, pieces: int, has_config: bool) -> None:
        super().__init__()
        self.config, pool = Config() if has_config else None, torch.cuda.graph_pool_handle()
        self.layers = torch.nn.ModuleList(Layer(self.config) for _ in range(pieces))
        self.pieces = [Piece(self.config, pool) for _ in range(pieces)]
        self.hidden = torch.zeros(SIZES, WIDTH).cuda()
        if self.config:
            self.config.layers.update((f"layers.{index}", layer) for index, layer in enumerate(self.layers))

    def forward(self, batch: Batch) -> torch.Tensor:
        return self.run_pieces(batch, self.hidden[: batch.num_tokens], *(layer.weight for layer in self.layers))

    def run_pieces(self, batch: Batch, hidden: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        for piece, weight in zip(self.pieces, weights, strict=True):
            hidden = piece(batch, hidden, weight)
        return hidden


def start(sizes: int, pieces: int = PIECES, has_config: bool = True) -> Engine:
    model = Engine(pieces, has_config)
    with torch.cuda.stream(STREAM):
        for size in range(sizes, 0, -1):
            model(Batch(size))
    return model


def watched_start(*arguments) -> tuple[Engine, cgi.Watch]:
    with cgi.watch() as watch:
        model = start(*arguments)
        model(Batch(1))
    assert not watch.findings, watch.findings
    return model, watch


def config() -> None:
    jobs = [lambda has_config=has_config: watched_start(2, PIECES, has_config) for has_config in (True, False)]
    large, none = common.medians(*jobs, rounds=3, clock=time.process_time)
    report("a watched capture under a configuration like vLLM's / under none", large / none, at_most=1.5)


def cost_of(job) -> tuple[float, int, object]:
    gc.collect()
    began, resident = time.process_time(), psutil.Process().memory_info().rss
    result = job()
    return time.process_time() - began, psutil.Process().memory_info().rss - resident, result


def size() -> None:
    few, _, _ = cost_of(lambda: watched_start(2))
    bare, bare_bytes, _unwatched = cost_of(lambda: start(SIZES))
    many, nbytes, (_model, watch) = cost_of(lambda: watched_start(SIZES))
    graphs = SIZES * PIECES
    report(f"a watched capture among {graphs:,} / among {2 * PIECES}", many / SIZES / (few / 2), at_most=1.5)
    report(f"{graphs:,} captures, watched / not", many / bare)
    report("KiB that the watch keeps for each graph", (nbytes - bare_bytes) / graphs / 1024)
    report("lines in their summary", len(repr(watch.summary()).splitlines()), at_most=24)
    pages = [Path(tempfile.mkdtemp(), "watch.html") for _ in range(2)]
    watch.save(pages[0])
    watched_start(2, 5)[1].save(pages[1])
    report(f"bytes of the page, {graphs:,} graphs / 10", pages[0].stat().st_size / pages[1].stat().st_size)
    print("The pages are", *pages)


STREAM = torch.cuda.Stream()
with torch.cuda.stream(STREAM):
    torch.eye(WIDTH).cuda() @ torch.eye(WIDTH).cuda()
for benchmark in (config, size):
    if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
        benchmark()
