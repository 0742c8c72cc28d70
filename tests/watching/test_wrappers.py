"""A wrapper that graphs any function fails exactly if a later call's arguments would give eager code other work."""

import logging
import runpy
import threading
import types
import weakref

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.capturing import captures

pytestmark = pytest.mark.libraries

ENGINE = """
import torch

def serve():
    x, side = torch.ones(4).cuda(), torch.cuda.Stream()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = x * 2
    x.fill_(2)
    with torch.cuda.stream(side):
        graph.replay()
"""


def scaled(x, factor, step, mask=None):
    logging.debug("step %d", step)
    return x * factor if mask is None else x * factor * mask


def capture(torch, function, *args, **kwargs):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        return graph, function(*args, **kwargs)


def in_place(torch, function):
    """The graph uses the first call's own arguments."""
    graphs = []

    def call(*args, **kwargs):
        if not graphs:
            graphs.append((*capture(torch, function, *args, **kwargs), args, kwargs))
        graph, out, *_ = graphs[0]
        graph.replay()
        return out

    return call


def copying(torch, function, is_keyed=False):
    """The graph uses clones, and may be chosen by the other arguments."""
    graphs = {}

    def clone(value):
        return value.clone() if torch.is_tensor(value) else value

    def call(*args, **kwargs):
        given = [*args, *kwargs.values()]
        key = tuple(torch.is_tensor(value) or value for value in given) if is_keyed else None
        if key not in graphs:
            static, named = [clone(value) for value in args], {name: clone(value) for name, value in kwargs.items()}
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                out = function(*static, **named)
            graphs[key] = graph, out, [*static, *named.values()]
        graph, out, inputs = graphs[key]
        for target, value in zip(inputs, given, strict=True):
            if torch.is_tensor(target):
                target.copy_(value)
        graph.replay()
        return out

    return call


def keyed(torch, function):
    return copying(torch, function, is_keyed=True)


CALLS = {
    "nothing changes": lambda run, data, step: run(data[0], 2.0, 0),
    "a logged number changes": lambda run, data, step: run(data[0], 2.0, step + 1),
    "a logged keyword changes": lambda run, data, step: run(data[0], factor=2.0, step=step + 1),
    "a factor changes": lambda run, data, step: run(data[0], step / 2 + 1, 0),
    "a keyword changes": lambda run, data, step: run(data[0], step=0, factor=step / 2 + 1),
    "another slice is passed": lambda run, data, step: run(data[step][:], 2.0, 0),
    "a mask appears": lambda run, data, step: run(data[0], 2.0, 0, data[1] if step else None),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("wrapper", [in_place, copying, keyed])
@pytest.mark.parametrize("verify", [False, True])
def test_the_verdict_is_that_of_the_values(torch, wrapper, call, verify):
    data = torch.arange(12.0).reshape(3, 4).cuda()

    def results(run):
        return [CALLS[call](run, data, step).tolist() for step in range(3)]

    with cgi.watch(verify=verify) as watch:
        got = results(wrapper(torch, scaled))
    assert bool(watch.findings) == (got != results(scaled)), watch.findings


@pytest.mark.parametrize("replayed_last", [0, 1])
def test_an_attribute_that_two_captures_assigned_has_the_later_ones_output(torch, replayed_last):
    x, state = torch.ones(4).cuda(), types.SimpleNamespace()

    def forward(factor):
        state.scaled = x * factor
        return state.scaled

    with cgi.watch() as watch:
        graphs = [capture(torch, forward, 2), capture(torch, forward, 3)]
        for index in (0, 1, replayed_last):
            graphs[index][0].replay()
        is_right = state.scaled.sum().item() == (8, 12)[replayed_last]
    assert is_right == bool(replayed_last)
    assert [finding.rule for finding in watch.findings] == ([] if is_right else ["rebound-variable"])


def test_a_race_on_a_packages_own_thread_has_the_packages_lines(torch, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "engine.py").write_text(ENGINE)
    serve = runpy.run_path(str(folder / "engine.py"))["serve"]
    with cgi.watch() as watch:
        (thread := threading.Thread(target=serve)).start()
        thread.join()
    (finding,) = watch.findings
    assert finding.rule == "unordered-replay" and "`fill_` at engine.py:8" in finding.message and finding.line == 10


class Captured:
    def __init__(self, torch, function, x):
        self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.out = function(self.x)


@pytest.mark.parametrize("verify", [False, True])
def test_a_new_closure_of_each_call_has_a_changed_number(torch, verify):
    x, cache = torch.ones(4).cuda(), []

    def convert(pitch):
        if not cache:
            cache.append(Captured(torch, lambda x: x * pitch, x))
        cache[0].graph.replay()
        return cache[0].out.sum().item()

    with cgi.watch(verify=verify) as watch:
        assert [convert(pitch) for pitch in (2, 2, 3)] == [8, 8, 8]
    assert "frozen-value" in [finding.rule for finding in watch.findings]


def test_verifying_keeps_no_model_alive(torch):
    model, x = torch.nn.Linear(4, 4).cuda().requires_grad_(False), torch.ones(4).cuda()
    model(x)
    with captures.no_garbage_collection(), cgi.watch(verify=True) as watch:
        (captured := Captured(torch, model, x)).graph.replay()
        reference = weakref.ref(model)
        del model
        assert watch.summary().compared == 1 and reference() is None
        captured.graph.replay()
    assert "freed-buffer" in [finding.rule for finding in watch.findings]


def test_verify_names_a_weight_that_only_the_eager_code_writes_as_a_user_would(torch):
    target, x, gain = (
        torch.nn.Sequential(torch.nn.Linear(4, 4)).cuda().requires_grad_(False),
        torch.ones(4).cuda(),
        bytearray(999),
    )

    def update(x):
        if gain[0]:
            target[0].bias.add_(1)
        return x * 2

    with cgi.watch(verify=True) as watch:
        captured, gain[0] = Captured(torch, update, x), 1
        captured.graph.replay()
    (finding,) = watch.findings
    assert "[0].bias` differs from eager" in finding.message and "_modules" not in finding.message


def test_a_spread_item_may_be_computed_from_one_that_is_only_logged(torch):
    x, state = torch.ones(4).cuda(), types.SimpleNamespace(step=1)
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            scaled(x, *[state.step * 2, state.step])
        state.step = 2
        graph.replay()
    assert [finding.subject for finding in watch.findings] == ["state.step"]


def test_a_reassigned_output_of_cupys_is_reported_at_once_since_its_reads_are_not_seen(torch):
    cupy = pytest.importorskip("cupy")
    x, state = cupy.ones(4), types.SimpleNamespace()
    with cgi.watch() as watch, cupy.cuda.Stream(non_blocking=True) as stream:
        state.doubled = x * 2
        stream.begin_capture()
        state.doubled = x * 2
        graph = stream.end_capture()
        state.doubled = x * 3
        graph.launch(stream)
        assert state.doubled.tolist() == [3] * 4
    assert "rebound-variable" in [finding.rule for finding in watch.findings]
