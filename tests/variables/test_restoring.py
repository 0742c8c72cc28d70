"""Whatever a cell changes is as before after a tool, or was named: with and without an interrupt."""

import asyncio
import collections
import copy
import mmap
import os
import random
import signal
import sys
import textwrap
import threading
import time
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.driver import waiting
from cudagraph_inspector.examples import toy
from cudagraph_inspector.graphs.replay import Replay
from cudagraph_inspector.variables.checkpoints.reach import Reach

pytestmark = pytest.mark.libraries

SETUP = """
import collections, dataclasses, random, types
from torch import nn
@dataclasses.dataclass(slots=True)
class Slotted:
    n: int = 0
class Tally:
    total = 0
class Noisy(dict):
    def clear(self): raise AssertionError("a subclass's own method was called")
    def update(self, *a): raise AssertionError("a subclass's own method was called")
def make_counter():
    n = 0
    def count(by=1):
        nonlocal n; n += by; return n
    return count
runs, w, late = 0, torch.ones(4).cuda(), torch.full((4,), 7.0).cuda()
host, cpu, objects = np.zeros(3), torch.zeros(3), np.array([[0], "a"], dtype=object)
slotted, count, noisy, module = Slotted(), make_counter(), Noisy(a=1), types.ModuleType("made"); module.level = 0
counter, ring, seen = collections.Counter(a=5), collections.deque([0], 3), {0}
ordered, nested = collections.OrderedDict(a=1, b=2), {"rows": [[0], [1]]}
norm = nn.BatchNorm1d(4).cuda(); rows = torch.arange(8.0).view(2, 4).cuda()
opt = torch.optim.SGD(norm.parameters(), 0.1, momentum=0.9)
schedule = torch.optim.lr_scheduler.StepLR(opt, 1, 0.5)
numbers, generator = iter(range(10**6)), np.random.default_rng(0)
def sync(): late.copy_(w)
"""
STATEMENTS = [
    "w.add_(1)",
    "if runs % 3 == 0: sync()",
    "host[runs % 3] += 1",
    "cpu += 1",
    "objects[0] = [*objects[0], runs]",
    "slotted.n += 1",
    "Tally.total += 1",
    "count()",
    "noisy[runs] = runs",
    "module.level += 1",
    "counter['a'] -= 1; counter[runs] += 1",
    "ring.append(runs)",
    "seen.add(runs)",
    "ordered.move_to_end(next(iter(ordered)))",
    "nested['rows'][runs % 2].append(runs)",
    "out = norm(rows)",
    "opt.zero_grad(); norm(rows).square().sum().backward(); opt.step(); schedule.step()",
    "next(numbers)",
    "generator.random(); random.random(); torch.rand(1)",
]
VARIABLES = ["runs", "w", "late", "host", "cpu", "objects", "slotted", "counter", "ring", "seen", "nested"]
READINGS = {
    **{name: name for name in VARIABLES},
    "Tally": "Tally.total",
    "count": "count(0)",
    "noisy": "dict(noisy)",
    "module": "module.level",
    "ordered": "list(ordered.items())",
    "norm": "[*norm.state_dict().values(), *(p.grad for p in norm.parameters())]",
    "opt": "opt.state_dict()",
    "schedule": "schedule.state_dict()",
    "numbers": "numbers.__length_hint__()",
    "generator": "generator.bit_generator.state, random.getstate(), torch.get_rng_state()",
}


def plain(value):
    if hasattr(value, "tolist"):
        return copy.deepcopy((value.cpu() if hasattr(value, "cpu") else value).tolist())
    if isinstance(value, dict):
        return [(key, plain(each)) for key, each in value.items()]
    return [plain(each) for each in value] if isinstance(value, list | tuple) else copy.deepcopy(value)


def reading(nb):
    return {name: plain(eval(text, nb.shell.user_ns)) for name, text in READINGS.items()}


def interrupted(work, after_calls):
    """Send a real SIGINT at the start of some Python call inside `work`. Returns how many calls there were."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"
        if calls == after_calls and event == "call":
            os.kill(os.getpid(), signal.SIGINT)

    sys.setprofile(count)
    try:
        work()
    except KeyboardInterrupt:
        assert after_calls
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler", "ignore:The AccumulateGrad")
@pytest.mark.parametrize("seed", range(8))
def test_each_thing_is_as_before_or_was_named(nb, torch, seed):
    chance = random.Random(seed)
    body = "\n".join(["runs += 1; y = w * 2", *chance.sample(STATEMENTS, 9)])
    nb.run("del y" + SETUP)
    graph = nb.capture(body, "--warmup 1 --replay")
    before = reading(nb)
    for tool in (
        graph.verify,
        graph.find_nan,
        lambda: graph.profile(2),
        lambda: nb.fail_capture(f"{body}\ny.sum().item()"),
    ):
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            result = tool()
        named = f"{result} {[str(each.message) for each in heard]}"
        changed = [name for name, value in reading(nb).items() if value != before[name]]
        assert changed == [name for name in changed if name == "numbers" and "`numbers`" in named]
        before = reading(nb)
    nb.run(f"def step():\n    global runs, cpu\n{textwrap.indent(body, '    ')}")
    tools = [graph.verify, graph.find_nan, lambda: graph.profile(2), lambda: graph.validate(deep=True)]
    with warnings.catch_warnings(action="ignore"):
        for tool in (*tools, lambda: cgi.blockers(nb["step"])):
            calls = interrupted(tool, 0)
            for _ in range(2):
                interrupted(tool, chance.randrange(1, calls))
                assert {**reading(nb), "numbers": 0} == {**before, "numbers": 0}


@pytest.mark.parametrize("tool", ["blockers", "verify", "profile", "deep"])
def test_interrupts_during_the_wait_for_the_device_do_not_stop_the_restoring(torch, monkeypatch, tool):
    weights, pauses = torch.zeros(4).cuda(), waiting.pauses_until_idle

    def interrupted_pauses(*arguments):
        signal.raise_signal(signal.SIGINT)
        yield 0.001
        yield from pauses(*arguments)

    def step():
        weights.add_(1)
        if graph:
            monkeypatch.setattr(waiting, "pauses_until_idle", interrupted_pauses)

    graph = None
    graph = cgi.capture(step)
    with pytest.raises(KeyboardInterrupt):
        cgi.blockers(step) if tool == "blockers" else TOOLS[tool](graph)
    assert weights.tolist() == [0] * 4


def test_an_interrupt_that_a_library_turns_into_another_error_is_still_an_interrupt():
    x, y, runs = toy.Array(8, 1.0), toy.Array(8), []

    def step():
        toy.scale(x, 2.0, out=y)
        runs.append(1)
        try:
            if runs[1:]:
                signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise SystemError("error return without exception set") from None

    graph = cgi.capture(step)
    with pytest.raises(KeyboardInterrupt):
        graph.verify()
    assert runs == [1]


def test_what_cannot_be_rewound_is_named_before_anything_runs(nb):
    nb.run("import queue\nnumbers, inbox = iter(range(100)), queue.Queue()")
    graph = nb.capture("next(numbers); inbox.put(1); toy.scale(x, 2.0, out=y)")
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="`inbox` .a queue. and `numbers` .an iterator"):
        warnings.simplefilter("error")
        graph.verify()
    assert nb["inbox"].qsize() == 1
    with pytest.warns(UserWarning, match="cannot rewind"):
        assert sorted(graph.verify().not_restored) == ["inbox", "numbers"]


def test_what_another_thread_changes_is_left_alone():
    x, y, stats, stop, ticks = toy.Array(8, 1.0), toy.Array(8), collections.Counter(steps=0), threading.Event(), []

    def tick():
        while not stop.wait(0.001):
            stats["ticks"] += 1
            ticks.append(1)

    def step():
        stats["steps"] += 1
        toy.scale(x, 2.0, out=y)
        # The other thread must write while this runs.
        seen = len(ticks)
        while len(ticks) == seen:
            time.sleep(0.001)

    (thread := threading.Thread(target=tick)).start()
    try:
        result = cgi.capture(step).verify()
    finally:
        stop.set()
        thread.join()
    assert (stats["steps"], stats["ticks"]) == (1, len(ticks))
    assert "`stats` (another thread, a task or a signal handler uses it)" in repr(result)


def with_slow_cell(job):
    """A graph whose cell can reach all of `job`, and takes long enough for others to write meanwhile."""
    job.x, job.y, job.runs = toy.Array(8, 1.0), toy.Array(8), 0

    def step():
        job.runs += 1
        job.meanwhile()
        toy.scale(job.x, 2.0, out=job.y)

    meanwhile, job.meanwhile = job.meanwhile, int
    graph = cgi.capture(step)
    job.meanwhile = meanwhile
    return graph


TOOLS = {
    "verify": lambda graph: graph.verify().not_restored,
    "profile": lambda graph: repr(graph.profile(1)),
    "deep": lambda graph: str(graph.validate(deep=True).skipped),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("kind", ["file", "anonymous", "view"])
def test_a_shared_mapping_is_never_written(tmp_path, kind, tool):
    if kind == "file":
        data = np.memmap(tmp_path / "counts.bin", np.uint8, "w+", shape=(8,))
    else:
        data = mmap.mmap(-1, 8) if kind == "anonymous" else np.frombuffer(mmap.mmap(-1, 8), np.uint8)[2:]
    reading, writing = os.pipe()

    def another_process_writes():
        os.write(writing, b".")
        with warnings.catch_warnings(action="ignore"):
            if (child := os.fork()) == 0:
                data[0] += 1
                os._exit(0)
        os.waitpid(child, 0)

    named = TOOLS[tool](with_slow_cell(job := types.SimpleNamespace(data=data, meanwhile=another_process_writes)))
    assert data[0] == len(os.read(reading, 1000)) > 0 and job.runs == 1
    assert "job.data" in named


@pytest.mark.parametrize("how", ["queued", "timer", "view"])
def test_work_that_had_not_begun_keeps_its_results(how):
    go, done = threading.Event(), threading.Event()
    job = types.SimpleNamespace(results=[], counts=np.zeros(4), meanwhile=lambda: (go.set(), done.wait()))
    graph = with_slow_cell(job)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(go.wait)
        if how == "queued":
            pool.submit(job.results.append, 1)
        elif how == "view":
            pool.submit(job.counts[1:].fill, 1)
        else:
            timer = threading.Timer(60, job.results.append, [1])
            timer.start()
            pool.submit(lambda each: (each.function(*each.args), each.cancel()), weakref.proxy(timer))
        pool.submit(done.set)
        named = graph.verify().not_restored
    assert (job.results, job.counts[1], named, job.runs) == (
        ([], 1, ["job.counts"], 1) if how == "view" else ([1], 0, ["job.results"], 1)
    )


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGINT])
def test_what_a_signal_handler_changed_stays_and_one_that_never_ran_does_not_count(number):
    job = types.SimpleNamespace(stop=False, meanwhile=lambda: signal.raise_signal(number))
    handlers = {number: lambda *_: setattr(job, "stop", True), signal.SIGUSR2: lambda *_: print(job.runs)}
    before = {each: signal.signal(each, handler) for each, handler in handlers.items()}
    try:
        named = with_slow_cell(job).verify().not_restored
    finally:
        after = {each: signal.signal(each, handler) for each, handler in before.items()}
    assert (job.stop, job.runs, named, after) == (True, 1, ["job"], handlers)


def test_a_task_that_runs_between_the_slices_of_a_tool_keeps_its_results():
    job = types.SimpleNamespace(results=[], meanwhile=int)
    graph = with_slow_cell(job)

    async def collect():
        while True:
            job.results.append(len(job.results))
            await asyncio.sleep(0)

    async def press_verify():
        task, slices = asyncio.create_task(collect()), 0
        for _ in graph.debugger.verify():
            slices += 1
            await asyncio.sleep(0)
        task.cancel()
        return slices

    assert asyncio.run(press_verify()) == len(job.results) and job.runs == 1


def test_a_tool_does_not_undo_another_graphs_replays():
    total, one = toy.Array(8, 0.0), toy.Array(8, 1.0)
    first, second = (cgi.capture(lambda: toy.add(total, one, out=total)) for _ in range(2))
    running = first.replay_in_slices(Replay(300))
    next(running)
    with pytest.raises(cgi.ReplayError, match="a replay of `graph` is still running"):
        second.verify()
    verdicts = []
    (thread := threading.Thread(target=lambda: verdicts.append(second.verify()))).start()
    for pause in running:
        time.sleep(pause)
    thread.join()
    assert verdicts[0].ok and np.all(total.numpy() == 300)


def test_a_large_codebase_costs_no_place_for_each_class_and_word_and_what_it_gains_is_still_undone(nb):
    methods = (f"class C{n}:\n    def run(self): self.own{n} = self.read{n}" for n in range(300))
    nb.run("\n".join([*methods, f"classes = [{', '.join(f'C{n}' for n in range(300))}]"]))
    graph = nb.capture("if y is None: classes[7].gained = 1; setattr(classes[8], 'named', 2)\nx.zero()")
    assert len(Reach.of(graph._record.program).parts) < 5000
    nb.run("y = None")
    graph.verify()
    assert not hasattr(nb["C7"], "gained") and not hasattr(nb["C8"], "named")
