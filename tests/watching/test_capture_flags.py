"""A flag that is raised only around a capture is no fault. One that is changed like a setting still is."""

import contextlib
import os

import pytest

import cudagraph_inspector as cgi

pytestmark = pytest.mark.libraries

is_capture_mode = False


@contextlib.contextmanager
def capture_mode():
    global is_capture_mode
    is_capture_mode = True
    try:
        yield
    finally:
        is_capture_mode = False


class Runner:
    is_checked = True

    def __init__(self, torch, factor_in_capture=2):
        self.torch, self.x, self.is_fused, self.factor = torch, torch.ones(4).cuda(), False, factor_in_capture

    def forward(self):
        is_fast = is_capture_mode or self.is_fused or not self.is_checked or os.getenv("IS_CAPTURING") == "1"
        return self.x * self.factor if is_fast else self.x + self.x

    def capture(self):
        self.graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(self.graph):
            self.y = self.forward()

    def capture_in_mode(self):
        with capture_mode():
            self.capture()

    def capture_on_one_line(self):
        self.graph = self.torch.cuda.CUDAGraph()
        with capture_mode(), self.torch.cuda.graph(self.graph):
            self.y = self.forward()

    def capture_unchecked(self):
        self.is_checked = False
        try:
            self.capture()
        finally:
            self.is_checked = True

    def capture_in_environment(self):
        os.environ["IS_CAPTURING"] = "1"
        try:
            self.capture()
        finally:
            os.environ.pop("IS_CAPTURING")

    def capture_fused(self):
        self.is_fused = True
        self.capture()
        self.is_fused = False


@pytest.mark.parametrize(
    ("capture", "flag"),
    [
        (Runner.capture_in_mode, "is_capture_mode"),
        (Runner.capture_unchecked, "is_checked"),
        (Runner.capture_fused, "is_fused"),
        (Runner.capture_in_environment, '"IS_CAPTURING"]'),
    ],
)
@pytest.mark.parametrize(("factor", "verify"), [(2, False), (2, True), (3, True)])
def test_it_is_a_limit_that_verify_settles(torch, capture, flag, factor, verify):
    with cgi.watch(verify=verify) as watch:
        capture(runner := Runner(torch, factor))
        for _ in range(3):
            runner.graph.replay()
    assert bool(watch.findings) == (runner.y.tolist() != runner.forward().tolist())
    assert [gap for gap in watch.findings.gaps if f"{flag}` was set only around a capture" in str(gap)]
    assert not watch.findings.omissions


def test_its_context_manager_may_share_the_captures_statement(torch):
    with cgi.watch() as watch:
        (runner := Runner(torch)).capture_on_one_line()
        runner.graph.replay()
    assert not watch.findings


def test_a_flag_under_which_the_graph_was_replayed_is_a_setting(torch):
    runner = Runner(torch, 3)
    with cgi.watch() as watch:
        with capture_mode():
            runner.capture()
            runner.graph.replay()
        runner.graph.replay()
    assert [(finding.rule, finding.subject) for finding in watch.findings] == [("frozen-value", "is_capture_mode")]


def test_a_flag_that_the_replaying_function_changes_is_a_setting(torch):
    runner = Runner(torch, 3)
    with cgi.watch() as watch:
        runner.is_fused = True
        runner.capture()
        runner.is_fused = False
        runner.graph.replay()
    assert [finding.rule for finding in watch.findings] == ["frozen-value"]


@pytest.mark.parametrize("chooses_work", [False, True])
def test_a_counter_may_choose_when_the_capture_begins_and_ends(torch, chooses_work):
    x, graph, totals = torch.ones(4).cuda(), torch.cuda.CUDAGraph(), []
    with cgi.watch() as watch, torch.cuda.stream(torch.cuda.Stream()):
        for step in range(4):
            if step <= 1:
                if step == 1:
                    graph.capture_begin()
                y = x * (step if chooses_work else 2)
                if step == 1:
                    graph.capture_end()
                    graph.replay()
            else:
                graph.replay()
            totals.append(y.sum().item())
    assert (totals == [4 * (step if chooses_work else 2) for step in range(4)]) != chooses_work
    assert [finding.subject for finding in watch.findings] == ["step"] * chooses_work
