"""Each fault that one GPU allows, planted in torch and in CuPy cells."""

import pytest

from support.cells import ALLOCATE, FORK, FREE, JOIN
from support.notebook import finding, run_python

pytestmark = pytest.mark.libraries

# The same few words in each library, so that one cell serves both.
SETUPS = {
    "torch": """
        def ones(): return torch.ones(256, device='cuda')
        def wrapped(view): return torch.as_tensor(view, device='cuda')
        def on(stream): return torch.cuda.stream(torch.cuda.ExternalStream(int(stream)))
        def copy(target, source): target.copy_(source)
        def clear(array): array.zero_()
        default_stream = torch.cuda.stream(torch.cuda.default_stream())
    """,
    "cupy": """
        def ones(): return cp.ones(256, 'f4')
        def wrapped(view): return cp.asarray(view)
        def on(stream): return cp.cuda.ExternalStream(int(stream))
        def copy(target, source): target.data.copy_from_device_async(source.data, source.nbytes)
        def clear(array): array.data.memset_async(0, array.nbytes)
        default_stream = cp.cuda.Stream.null
    """,
}
COMMON = """
a, rate = ones(), 0.1
a * 2 + 1
class View:
    def __init__(self, address):
        self.__cuda_array_interface__ = {"shape": (256,), "typestr": "<f4", "data": (int(address), False), "version": 2}
"""


@pytest.fixture(params=SETUPS)
def library(request, nb):
    request.getfixturevalue(request.param)
    nb.run(SETUPS[request.param])
    nb.run(COMMON + "pass")
    return request.param


@pytest.mark.parametrize(
    ("rule", "cell", "words"),
    [
        ("capture-invalidated", "b = a * 2\nfloat(b[0])", "read a value"),
        ("capture-invalidated", "b = a * 2\nb[b > 0]", "mask"),
        ("unjoined-stream", FORK + "with on(side): b = a * 2", "never waits"),
        ("escaped-work", "b = a * 2\nwith default_stream: a += 1", "default stream"),
    ],
)
def test_a_fault_that_fails_the_capture_is_named(nb, library, rule, cell, words):
    error = nb.fail_capture(cell)
    assert (error.findings[0].rule, error.line) == (rule, 3) and words in str(error)


@pytest.mark.parametrize(
    ("rule", "cell", "options", "after", "words"),
    [
        ("empty-graph", "b = a.shape", "", "", "Nothing"),
        ("escaped-work", "b = a * 2\nwith on(side): copy(a, twos)", "", "", "`a`"),
        ("not-replayed", "a = a * 2", "", "", "old `a`"),
        ("no-value-yet", "b = a * 2", "", "", "`b`"),
        (
            "uninitialized-read",
            ALLOCATE + "cuda.cuMemcpyAsync(twos_at, t, 1024, cgi.stream())" + FREE,
            "",
            "",
            "line 3",
        ),
        ("freed-buffer", "b = a * 2", "--no-retain", "del a", "`a`"),
        ("rebound-variable", "b = a * 2", "", "a = a + 1", "`a`"),
        ("kept-alive", "b = a * 2", "", "del a", "`a`"),
        ("frozen-value", "b = a * rate", "", "rate = 0.01", "was 0.1 at capture"),
        ("aliased-output", "b = a * 2", "--replay", "results = [b, b]", "`results[0]`"),
        ("graph-closed", "b = a * 2", "", "g.close()", "closed"),
        ("unordered-access", FORK + "with on(side): clear(a)\nb = a * 2" + JOIN, "", "", "`a`"),
        ("pageable-copy", "cuda.cuMemcpyAsync(twos_at, host.ctypes.data, 1024, cgi.stream())", "", "", "`host`"),
    ],
)
def test_a_fault_that_validity_finds_is_named(nb, library, rule, cell, options, after, words):
    nb.run("""
        twos, host = ones(), np.full(256, 2, 'f4')
        twos_at = twos.__cuda_array_interface__['data'][0]
        check(cuda.cuCtxSynchronize()), check(cuda.cuMemcpyHtoD(twos_at, host, 1024))
    """)
    graph = nb.capture(cell, options)
    nb.run(after)
    assert words in finding(graph, rule).message


def test_memory_of_another_context(nb, library):
    nb.run("with driver.new_context(): far = check(cuda.cuMemAlloc(1024))\nb = wrapped(View(far))")
    assert "`b` is in another context" in finding(nb.capture("b += 1"), "foreign-buffer").message


def test_a_graph_with_no_pool_of_its_own_would_overwrite_a_later_array(nb, cupy):
    """A torch graph always has one."""
    nb.run("""
        with cp.cuda.Stream(non_blocking=True) as stream:
            u += u * 2
            stream.begin_capture()
            u += u * 2
            theirs = stream.end_capture()
        g = cgi.adopt(theirs)
        with stream: backup = u.copy()
    """)
    with pytest.raises(nb["cgi"].ReplayError, match="`backup`"):
        nb["g"].replay()


def test_torch_escapes_into_a_new_tensor_and_copies_from_empty_memory(nb, torch):
    graph = nb.capture("y = x + 1\nwith torch.cuda.stream(torch.cuda.Stream()): z, idle = x * 2, torch.empty_like(x)")
    assert ("`z`" in finding(graph, "escaped-work").message, finding(graph, "escaped-work").line) == (True, 3)
    assert finding(nb.capture("x.copy_(torch.empty_like(x))"), "uninitialized-read").nodes == (0,)


def test_a_dead_pinned_source(nb, torch, cupy):
    nb.run("host = torch.ones(256).pin_memory()\nimport cupyx; pinned = cupyx.zeros_pinned(256, 'f4')")
    for name, cell in (
        ("host", "x.copy_(host, non_blocking=True)"),
        ("pinned", "cuda.cuMemcpyAsync(u.data.ptr, pinned.ctypes.data, 1024, cgi.stream())"),
    ):
        graph = nb.capture(cell, "--no-retain")
        nb.run(f"del {name}")
        assert f"`{name}` has been freed" in finding(graph, "host-buffer-gone").message


def test_cupys_stream_ordered_allocations(nb, cupy):
    start = "with cp.cuda.using_allocator(cp.cuda.malloc_async): t = cp.empty_like(u)\n"
    graph = nb.capture(start + FORK + "with cp.cuda.ExternalStream(int(side)): t.fill(1)\ndel t" + JOIN)
    assert "may free first" in finding(graph, "use-after-free").message
    assert "1 KiB" in finding(nb.capture(start + "t.fill(1)"), "unfreed-allocation").message


def test_a_dropped_cupy_module(nb, cupy):
    nb.run("module = cp.cuda.Module(); module.load(toy.ptx())")
    launch = "module.get_function('fill')((1,), (256,), (u, np.float32(1), np.int32(256)))"
    graph = nb.capture(launch, "--no-retain")
    nb.run("del module")
    assert "fill" in finding(graph, "code-unloaded").message


@pytest.mark.parametrize(
    ("setup", "step", "fault", "code"),
    [
        (
            """import cupy as cp; u = cp.ones(256, "f4")
wild = cp.RawKernel('extern "C" __global__ void wild(float* p) { p[1LL << 38] = 1; }', "wild")""",
            "u.__iadd__(1)",
            "wild((1,), (1,), (u,))",
            700,
        ),
        (
            "import torch; u, index = torch.ones(256, device='cuda'), torch.full((1,), 999, device='cuda')",
            "u.add_(1)",
            "u.gather(0, index)",
            710,
        ),
    ],
    ids=["cupy", "torch"],
)
def test_an_out_of_bounds_kernel_is_named_and_then_the_context_is_lost(setup, step, fault, code):
    pytest.importorskip(setup.split()[1].strip(";"))
    program = f"""{setup}
graph = cgi.capture(lambda: ({step}, {fault}, {step}))
try:
    graph.replay(locate=True)
except cgi.ReplayError as error:
    print(error.code, error.node, graph.validate()[0].rule, flush=True)
# The libraries' own finalizers complain once the context is dead.
__import__("os")._exit(0)"""
    assert run_python(program).split()[-3:] == [str(code), "1", "context-lost"]
