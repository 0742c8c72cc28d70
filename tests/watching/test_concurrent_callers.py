"""Threads and asyncio tasks that share a graph must copy its output before another replays it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cudagraph_inspector as cgi

pytestmark = pytest.mark.libraries


class Engine:
    def __init__(self, torch):
        self.x, self.graph = torch.zeros(1).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.y = self.x * 2

    def infer(self, request):
        self.x.fill_(request)
        self.graph.replay()
        return self.y


@pytest.fixture
def watched(torch):
    with cgi.watch() as watch:
        yield Engine(torch), watch


@pytest.mark.parametrize("is_copied", [False, True])
def test_an_output_is_held_across_an_await(watched, is_copied):
    engine, watch = watched

    async def handle(request):
        out = engine.infer(request).clone() if is_copied else engine.infer(request)
        await asyncio.sleep(0)
        return out.item()

    async def serve():
        return await asyncio.gather(*map(handle, (1, 2, 3)))

    assert asyncio.run(serve()) == ([2, 4, 6] if is_copied else [6, 6, 6])
    assert ["Another task replayed" in finding.message for finding in watch.findings] == [True] * (not is_copied)


@pytest.mark.parametrize("is_copied", [False, True])
def test_an_output_is_read_outside_the_lock(watched, is_copied):
    (engine, watch), lock, both_replayed = watched, threading.Lock(), threading.Barrier(2)

    def handle(request):
        with lock:
            out = engine.infer(request).clone() if is_copied else engine.infer(request)
        both_replayed.wait()
        return out.item()

    with ThreadPoolExecutor(2) as pool:
        assert (list(pool.map(handle, (1, 2))) == [2, 4]) == is_copied
    assert ["Another thread replayed" in finding.message for finding in watch.findings] == [True] * (not is_copied)


def test_a_caller_may_warm_up_and_then_read_what_its_worker_computed(watched):
    engine, watch = watched
    engine.infer(1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(engine.infer, 5).result()
    assert engine.y.item() == 10 and not watch.findings


def test_tasks_may_take_turns_to_feed_the_output_back(watched):
    engine, watch = watched

    async def advance():
        for _ in range(3):
            engine.infer(engine.y.item())
            await asyncio.sleep(0)

    async def main():
        engine.infer(1)
        await asyncio.gather(advance(), advance())

    asyncio.run(main())
    assert engine.y.item() == 128 and not watch.findings
