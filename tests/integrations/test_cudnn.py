"""cuDNN's native graph API. Each case runs with real cuDNN on a GPU, and with a twin on any device.

They run in child processes, because what they guard against is a crash.
"""

import textwrap

import pytest

from support.notebook import run_python

COMMON = """
import gc, os, threading
# Later frontends than 1.18 keep a plan alive for its graphs unless they are told not to.
os.environ["CUDNN_CUDA_GRAPH_RETENTION"] = "none"
from cudagraph_inspector.examples.plans import as_child
from support.workloads import check_and_keep
def rules(graph): return sorted({f.rule for f in graph.validate() if f.severity != "info"})
"""
TWIN = """
from support.plans import TwinAttention as Attention, TwinMatmul as Matmul
def operands(): return Array(64, 1.0), Array(64, 1.0), Array(64, 0.0)
def heads(): return Array(64, 1.0), Array(64, 0.0)
def values(array): return array.numpy().tolist()
def keep(graph, name): check_and_keep(graph)
"""
REAL = """
import torch
from cudagraph_inspector.examples.plans import ScaledMatmul as Matmul
from support.plans import Attention
half = {"device": "cuda", "dtype": torch.half}
def operands(): return torch.ones(8, 32, 8, **half), torch.ones(8, 8, 16, **half), torch.zeros(8, 32, 16, **half)
def heads(): return torch.randn(2, 8, 128, 64, **half), torch.zeros(2, 8, 128, 64, **half)
def values(tensor): return tensor.flatten().tolist()
keep = check_and_keep
"""
MAKE = {
    "native": "top, _ = as_child(lambda c: plan.populate(c, a, b, 2.0, out)); graph = cgi.adopt(top, retain={})",
    "captured": "graph = cgi.capture(lambda: plan.execute(cgi.stream(), a, b, 2.0, out), retain={})",
}


@pytest.fixture(params=["twin", pytest.param("cudnn", marks=pytest.mark.gpu)])
def run(request):
    if request.param == "cudnn":
        pytest.importorskip("cudnn")
    library = TWIN if request.param == "twin" else REAL
    return lambda code: run_python(f"{COMMON}{library}a, b, out = operands()\n{textwrap.dedent(code)}").splitlines()


def test_a_child_graph_is_updated_in_place_with_new_pointers_and_a_new_bias(run):
    assert run("""
        plan = Matmul(a, b)
        top, child = as_child(lambda child: plan.populate(child, a, b, 2.0, out))
        graph = cgi.adopt(top)
        graph.replay()
        print(set(values(out)))
        keep(graph, "cudnn_matmul")
        for bias in (1.0, 3.0):
            a2, b2, out2 = operands()
            plan.update(child, a2, b2, bias, out2)
            result = graph.update()
            graph.replay()
            print(result.message.startswith("Updated 1 child graph in place"), set(values(out2)), rules(graph))
    """) == ["{6.0}", "True {5.0} []", "True {7.0} []"]


@pytest.mark.parametrize("how", MAKE)
def test_a_graph_outlives_the_plan_that_owns_its_kernels(run, how):
    assert run(f"""
        plan = Matmul(a, b)
        {MAKE[how].format(True)}
        del plan; gc.collect()
        others = [Matmul(a, b) for _ in range(3)]
        graph.replay()
        print(set(values(out)), "code-unloaded" in rules(graph))
    """) == ["{6.0} False"]


@pytest.mark.parametrize("how", MAKE)
def test_without_retaining_the_replay_is_refused(run, how):
    assert run(f"""
        plan = Matmul(a, b)
        {MAKE[how].format(False)}
        del plan; gc.collect()
        try:
            graph.replay(force=True)
        except cgi.ReplayError as error:
            print(*(each.rule for each in error.findings))
    """) == ["code-unloaded"]


@pytest.mark.parametrize("how", MAKE)
def test_a_plan_that_its_graph_keeps_alive_is_no_fault(run, how, request):
    if "cudnn" in request.node.callspec.params.values():
        pytest.importorskip("cudnn", "1.35")
    assert run(f"""
        os.environ["CUDNN_CUDA_GRAPH_RETENTION"] = "per_graph"
        plan = Matmul(a, b)
        workspace = plan.workspace
        {MAKE[how].format(False)}
        del plan; gc.collect()
        graph.replay()
        print(set(values(out)), rules(graph))
    """) == ["{6.0} []"]


def test_a_precompiled_plan_needs_no_keeping(run):
    assert run(f"""
        plan = Matmul(a, b, runtime_compiled=False)
        workspace = plan.workspace
        {MAKE["captured"].format(False)}
        del plan; gc.collect()
        graph.replay()
        print(set(values(out)), rules(graph))
    """) == ["{8.0} []"]


@pytest.mark.parametrize("close", ["graph.close()", "t = threading.Thread(target=graph.close); t.start(); t.join()"])
@pytest.mark.parametrize("ours", [True, False])
def test_releasing_a_plan_does_not_break_a_global_capture(run, close, ours):
    capture = "cgi.capture(lambda: body(cgi.stream()), mode='global').graph" if ours else "raw()"
    assert run(f"""
        plan = Matmul(a, b)
        {MAKE["native"].format(True)}
        del plan
        def body(stream):
            x.zero(stream)
            {close}
            y.zero(stream)
        def raw():
            return cgi.adopt(driver.raw_capture(body, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)).graph
        print(len({capture}), graph.closed)
    """) == ["2 True"]


def test_alibi_slopes_live_as_long_as_the_graph_also_after_an_update_from_a_second_plan(run):
    assert run("""
        q, out = heads()
        plan = Attention(q)
        top, child = as_child(lambda child: plan.populate(child, q, out))
        graph = cgi.adopt(top)
        graph.replay()
        expected = values(out)
        keep(graph, "cudnn_alibi")
        print([f.severity for f in graph.validate() if f.rule == "host-buffer-gone"], rules(graph))
        del plan; gc.collect()
        graph.replay()
        print(values(out) == expected)
        second, out = Attention(q), heads()[1]
        second.update(child, q, out)
        assert graph.update().ok
        del second; gc.collect()
        churn = [bytes([255]) * size for size in (32, 256) for _ in range(4096)]
        graph.replay()
        print(values(out) == expected)
    """) == ["['info'] []", "True", "True"]
