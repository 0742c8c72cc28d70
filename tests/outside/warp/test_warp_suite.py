"""Warp's own graph, capture and stream tests, from its wheel: each on the emulated device, and again under a watch."""

import contextlib
import faulthandler
import multiprocessing
import unittest

import pytest

import cudagraph_inspector as cgi

cgi.emulator.install()

import graph_queries  # noqa: E402, F401

MODULES = (
    "test_graph",
    "test_conditional_captures",
    "cuda.test_array_fill_capture",
    "cuda.test_capture_mode",
    "cuda.test_capture_release",
    "cuda.test_streams",
)
SECONDS = 180
# The tests that are left out, each with the limit of the emulated device that it meets.
LIMITS = {
    "test_cuda_graph_alloc_free_preserves_merged_frontier": "It spins for too long on a CPU.",
    "test_cuda_graph_alloc_transient_stream": "It spins for too long on a CPU.",
    "test_stream_priority_timings": "Emulated times mean nothing.",
    "test_loaded_graph_del_during_capture": "Saved captures are refused.",
    "test_relaxed_allows_capture_unsafe_runtime_call": "It opens a libcudart of its own, which does not start.",
    "test_thread_local_rejects_capture_unsafe_runtime_call": "It opens a libcudart of its own, which does not start.",
}


def cuda_tests(suite):
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from cuda_tests(test)
        elif not test.id().endswith("_cpu"):
            yield test


SUITE = unittest.defaultTestLoader.loadTestsFromNames([f"warp.tests.{module}" for module in MODULES])
TESTS = {test.id().removeprefix("warp.tests."): test for test in cuda_tests(SUITE)}


@pytest.fixture(scope="module", autouse=True)
def watch_is_imported():
    """Each child would otherwise import the watch's code and libraries for itself."""
    with cgi.watch():
        pass


def run_and_send(test, is_watched, pipe):
    faulthandler.dump_traceback_later(SECONDS, exit=True, file=2)
    result = unittest.TestResult()
    with cgi.watch() if is_watched else contextlib.nullcontext() as watch:
        unittest.TestSuite([test]).run(result)
    problems = [text for _, text in result.errors + result.failures] + cgi.emulator.take_crashes()
    findings = {finding.rule: str(finding) for finding in watch.findings.faults} if watch else {}
    pipe.send((problems, [reason for _, reason in result.skipped], findings))


def run_in_child(test, is_watched):
    """A test may kill CUDA, leave a capture open or spin for too long."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run_and_send, args=(test, is_watched, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return [f"The test crashed, or ran for more than {SECONDS} seconds."], [], {}
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize("name", TESTS, ids=lambda name: name.rpartition(".")[2])
@pytest.mark.parametrize("is_watched", [False, True], ids=["plain", "watched"])
def test_warp(name, is_watched):
    short_name = name.rpartition(".")[2].removesuffix("_cuda_0")
    if short_name in LIMITS:
        pytest.xfail(LIMITS[short_name])
    problems, skipped, findings = run_in_child(TESTS[name], is_watched)
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)
    if skipped:
        pytest.skip(skipped[0])
    if is_watched:
        assert not findings, "\n".join(findings.values())
