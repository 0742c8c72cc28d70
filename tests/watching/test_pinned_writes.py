"""A NumPy view that refills a pinned input races with the last replay, unless the host has waited for it."""

import pytest

import cudagraph_inspector as cgi

pytestmark = pytest.mark.libraries


@pytest.fixture
def watch(torch):
    with cgi.watch() as watch:
        yield watch
        torch.cuda.synchronize()


def copying(torch, source):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        copied = source.to("cuda", non_blocking=True)
    return graph, copied


@pytest.mark.parametrize("size", [4, 1 << 20])
@pytest.mark.parametrize("wait", ["none", "on a stream", "too late", "event", "query", "device", "item"])
def test_a_refill_must_follow_a_wait_of_the_host(torch, watch, wait, size):
    lengths, done = torch.zeros(size, dtype=torch.int64).pin_memory(), torch.cuda.Event()
    graph, copied = copying(torch, lengths)
    view = lengths.numpy()
    for step in range(1, 4):
        view[:] = step
        if wait == "too late":
            done.synchronize()
        graph.replay()
        done.record()
        while wait == "query" and not done.query():
            pass
        waits = {"on a stream": done.wait, "event": done.synchronize, "device": torch.cuda.synchronize}
        (waits | {"item": copied[0].item}).get(wait, int)()
    found = {(finding.rule, finding.subject) for finding in watch.findings}
    assert found == ({("unordered-replay", "lengths")} if wait in ("none", "on a stream", "too late") else set())
    assert all("NumPy" in finding.message for finding in watch.findings)


def test_halves_that_take_turns_do_not_race(torch, watch):
    both = torch.zeros(2, 8).pin_memory()
    graphs, events = [copying(torch, half) for half in both], [torch.cuda.Event(), torch.cuda.Event()]
    for step in range(6):
        events[step % 2].synchronize()
        both.numpy()[step % 2] = step
        graphs[step % 2][0].replay()
        events[step % 2].record()
    assert not watch.findings


def test_buckets_that_share_an_input_do_not_race(torch, watch):
    tokens = torch.zeros(8).pin_memory()
    small, large = (copying(torch, tokens[:rows]) for rows in (2, 8))
    for step in range(3):
        tokens.numpy()[:] = step
        small[0].replay()
        large[0].replay()
        torch.cuda.synchronize()
    assert not watch.findings


def test_what_the_gpu_writes_in_order_is_no_race(torch, watch):
    staged, values = torch.zeros(8).pin_memory(), torch.zeros(8).cuda()
    graph, copied = copying(torch, staged)
    for _ in range(3):
        torch.cuda._sleep(20_000_000)
        staged.copy_(values.add_(1), non_blocking=True)
        graph.replay()
        assert copied.tolist() == values.tolist()
    assert not watch.findings


def test_an_operators_write_is_reported_once_at_its_own_line(torch, watch):
    lengths = torch.zeros(4).pin_memory()
    graph, _ = copying(torch, lengths)
    for step in range(3):
        lengths.fill_(step)
        graph.replay()
    assert [finding.message.split()[0] for finding in watch.findings] == ["`fill_`"]


@pytest.mark.parametrize("through", ["numpy", "torch"])
@pytest.mark.parametrize("wait", ["none", "too early", "event", "new buffer", "round trip"])
def test_a_staging_buffer_must_not_change_before_its_copy_has_run(torch, watch, wait, through):
    x, staged, copied = torch.zeros(4).cuda(), torch.zeros(4).pin_memory(), torch.cuda.Event()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = x + 1
    for step in range(5):
        copied.synchronize()
        staged = staged.clone().pin_memory() if wait == "new buffer" else staged
        if wait == "round trip":
            torch.cuda._sleep(10_000_000)
            staged.copy_(torch.full_like(y, step), non_blocking=True)
        else:
            (staged.numpy() if through == "numpy" else staged)[:] = step
        if wait == "too early":
            copied.record()
        x.copy_(staged, non_blocking=True)
        if wait == "event":
            copied.record()
        graph.replay()
    torch.cuda.synchronize()
    found = {(finding.rule, finding.subject) for finding in watch.findings}
    assert found == ({("unordered-replay", "x")} if wait in ("none", "too early") else set())


def test_a_staging_buffer_may_have_been_a_destroyed_graphs_input(torch, watch):
    x, staged, other = torch.zeros(4).cuda(), torch.zeros(4).pin_memory(), torch.zeros(4).pin_memory()
    graphs = [torch.cuda.CUDAGraph() for _ in range(4)]
    for graph, source in zip(graphs, (staged, other, other), strict=False):
        with torch.cuda.graph(graph):
            x.copy_(source, non_blocking=True)
    with torch.cuda.graph(graphs[-1]):
        x.add_(1)
    graphs[0].reset()
    for step in range(5):
        staged[:] = step
        x.copy_(staged, non_blocking=True)
        graphs[-1].replay()
    assert {(finding.rule, finding.subject) for finding in watch.findings} == {("unordered-replay", "x")}
