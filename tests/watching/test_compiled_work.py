"""A compiled function's kernels count as eager work on the memory of the program's own graphs."""

import inspect

import pytest

import cudagraph_inspector as cgi

pytestmark = pytest.mark.libraries


def total(values):
    return (values * 2).sum()


def bump(values):
    values.add_(1)


@pytest.fixture(params=["default", "reduce-overhead"])
def compiled_total(request, torch):
    yield torch.compile(total, mode=request.param)
    torch.compiler.reset()


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_kept_output_is_named_at_the_call(torch, compiled_total, is_copied):
    x = torch.zeros(4).cuda()
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = x * 2
        for batch in range(4):
            x.fill_(batch)
            graph.replay()
            if batch == 1:
                best = y.clone() if is_copied else y
        result, line = compiled_total(best).item(), inspect.currentframe().f_lineno
    assert (result == 16) == is_copied
    found = [(finding.rule, finding.subject, finding.line) for finding in watch.findings]
    assert found == ([] if is_copied else [("aliased-output", "best", line)])


@pytest.mark.parametrize("waits", [False, True])
def test_a_compiled_function_races_with_a_replay(torch, compiled_total, waits):
    x, side = torch.zeros(4).cuda(), torch.cuda.Stream()
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = x * 2
        for _ in range(3):
            with torch.cuda.stream(side):
                graph.replay()
            if waits:
                torch.cuda.current_stream().wait_stream(side)
            compiled_total(y).item()
    assert [finding.rule for finding in watch.findings] == ([] if waits else ["unordered-replay"])


@pytest.mark.parametrize("writer", ["nothing", "triton", "compiled"])
def test_a_copy_is_needed_if_a_kernel_wrote_its_source(torch, writer):
    from support.triton_kernels import add_by_parity

    write = {"nothing": id, "triton": lambda table: add_by_parity[(1,)](ones, table), "compiled": torch.compile(bump)}
    # An inference tensor has no version that would show the write.
    with torch.inference_mode(), cgi.watch() as watch:
        ones, table, static = (torch.ones(1 << 16, device="cuda") for _ in range(3))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            static[:4] * 2
        for _ in range(11):
            static.copy_(table)
            graph.replay()
            write[writer](table)
    torch.compiler.reset()
    assert ("needless-copy" in [advice.rule for advice in watch.summary().advice]) == torch.equal(static, ones)
