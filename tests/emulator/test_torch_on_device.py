"""torch meets the device that it would meet on a GPU. All but the marked tests run there too."""

import ctypes
import importlib
import sys
from pathlib import Path
from unittest import mock

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.capturing.memory.pointers import pointers_in
from support.notebook import run_python

pytestmark = pytest.mark.libraries


@pytest.fixture
def nodes(torch):
    return pytest.importorskip("torch._higher_order_ops.cudagraph_conditional_nodes")


def test_nested_conditional_nodes_follow_their_predicates(torch, nodes):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()

    def inner(t):
        return nodes.if_else_node(t.sum() > 10, lambda t: (t * 10,), lambda t: (t + 1,), (t,))

    with torch.cuda.graph(graph):
        y = nodes.if_else_node(x.sum() > 0, inner, lambda t: (t - 1,), (x,))[0] * 2
    assert [(x.fill_(value), graph.replay(), y[0].item())[2] for value in (1, -1, 5, 1)] == [4, -4, 100, 4]


def test_a_while_node_repeats_its_body(torch, nodes):
    if not hasattr(nodes, "while_loop_node"):
        pytest.skip("this torch has no while node")
    x, graph = torch.ones((), device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (y,) = nodes.while_loop_node(lambda t: t < 100, lambda t: (t * 2,), (x,), ())
    assert [(x.fill_(value), graph.replay(), y.item())[2] for value in (1, 3, 200)] == [128, 192, 200]


def test_efficient_attention_pads_its_log_sum_exp_with_infinity(torch):
    query, bias = torch.randn(1, 2, 16, 16, device="cuda"), torch.zeros(1, 2, 16, 16, device="cuda")
    bias[..., 3, :] = -torch.inf
    sums = torch.ops.aten._scaled_dot_product_efficient_attention(query, query, query, bias, True)[1].cpu()
    assert sums.shape == (1, 2, 32) and sums[..., 16:].isposinf().all() and sums[..., :16].isfinite().all()
    assert not sums[..., 3].any(), "a row that is masked throughout gets 0"


@pytest.mark.emulator
def test_first_nan_passes_over_the_padding_of_cudnns_log_sum_exp(torch, monkeypatch):
    from cudagraph_inspector.emulator.libraries import torch_cuda_only

    def padded(**given):
        out, sums, *rest = torch_cuda_only._cudnn_attention(**given)
        return out, sums.index_fill(-1, torch.tensor(15), torch.inf), *rest

    monkeypatch.setitem(torch_cuda_only._REPLACEMENTS, "_scaled_dot_product_cudnn_attention", padded)
    query, attend = torch.randn(1, 2, 16, 16).half().cuda(), torch.ops.aten._scaled_dot_product_cudnn_attention
    with cgi.capture(lambda: attend(query, query, query, None, True)[:2], warmup=1, replay=1) as graph:
        assert graph.output[1].isinf().any() and graph.find_nan() is None
    with cgi.capture(lambda: attend(query, query, query, None, True)[1] * 0) as graph:
        assert graph.find_nan() == len(graph.graph) - 1


@pytest.mark.emulator
def test_with_noise_only_sums_with_atomics_differ_from_run_to_run(torch):
    values, index = torch.rand(256).cuda(), torch.arange(256).cuda() % 64
    start = torch.rand(100).cuda()

    def twice(function):
        return function().cpu(), function().cpu()

    assert torch.equal(*twice(lambda: start.index_add(0, index, values)))
    try:
        cgi.emulator.install(noise=True)
        first, second = twice(lambda: start.index_add(0, index, values))
        assert torch.equal(*twice(lambda: values.view(16, 16).sum(0)))
    finally:
        cgi.emulator.install(noise=False)
    assert not torch.equal(first, second) and torch.equal(first[64:], start[64:].cpu())
    torch.testing.assert_close(first, second, rtol=1e-6, atol=0)


# In a new process, so that the libraries are cold. Each step has a thread, and keeps it, so that it gets new handles.
COLD = """
    import threading, torch, torch.nn.functional as F
    m, image = torch.ones(8, 8, device="cuda"), torch.ones(1, 3, 8, 8, device="cuda")
    product, convolution = lambda: m @ m, lambda: F.conv2d(image, image)

    def attempt(warm_up, work, mode):
        warm_up()
        try:
            with cgi.capture(work, mode=mode, replay=1) as graph:
                print(graph.output.max().item())
        except cgi.CaptureError as error:
            print("set-up" if "no warm-up" in str(error) else error)
        done.release()
        threading.Event().wait()

    done, nothing = threading.Semaphore(0), lambda: None
    for work, other in (product, convolution), (convolution, product):
        for warm_up, mode in (nothing, "global"), (other, "global"), (work, "global"), (nothing, "relaxed"):
            threading.Thread(target=attempt, args=(warm_up, work, mode), daemon=True).start()
            assert done.acquire(timeout=100)
"""


def test_a_threads_first_product_or_convolution_breaks_a_capture_that_is_not_relaxed():
    pytest.importorskip("torch")
    assert run_python(COLD).split() == ["set-up", "set-up", "8.0", "8.0", "set-up", "set-up", "192.0", "192.0"]


@pytest.mark.emulator
def test_only_a_long_sum_points_at_the_workspace_and_from_a_struct(torch):
    def pointed_at(terms, multiply):
        a, bias = torch.ones(4, terms, device="cuda"), torch.zeros(4, device="cuda")
        with cgi.capture(lambda: multiply(a, bias), replay=1) as graph:
            assert graph.output[0, 0].item() == terms
            blocks = [block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]]
            large = {each["address"] for each in blocks if each["requested_size"] >= 1 << 20}
            return [each.in_struct for each in pointers_in(graph.snapshot.nodes[-1]) if each.address in large]

    for multiply in (lambda a, bias: a @ a.T, lambda a, bias: torch.nn.functional.linear(a, a, bias)):
        assert (pointed_at(64, multiply), pointed_at(8192, multiply)) == ([], [True])


@pytest.mark.parametrize("backend", ["CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION"])
def test_each_kind_of_attention_can_be_asked_for(torch, backend):
    def step(query):
        query = query.detach().requires_grad_()
        heads = query.transpose(1, 2)
        out = torch.nn.functional.scaled_dot_product_attention(heads, heads * 2, heads + 1, is_causal=True)
        return out.detach().float(), torch.autograd.grad(out.sum(), query)[0].float()

    torch.manual_seed(0)
    data, static = (torch.randn(1, 8, 2, 16) / 2).half(), torch.zeros(1, 8, 2, 16, device="cuda").half()
    expected, attention = step(data.float()), importlib.import_module("torch.nn.attention")
    with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)):
        graph = cgi.capture(lambda: step(static), warmup=1)
    with graph:
        static.copy_(data)
        graph.replay()
        torch.testing.assert_close(graph.output, expected, rtol=0.02, atol=0.02, check_device=False)


def test_cudnns_switch_is_the_programs_own(torch):
    cudnn, image = torch.backends.cudnn, torch.randn(2, 2, 4, 4)
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(2, 2, 3), torch.nn.BatchNorm2d(2), torch.nn.Flatten(2), torch.nn.GRU(4, 3)
    )
    expected = layers(image)[0]
    for enabled in (False, True):
        with cudnn.flags(enabled=enabled, benchmark=True):
            assert cudnn.enabled == enabled
            torch.testing.assert_close(layers.cuda()(image.cuda())[0].cpu(), expected, rtol=0.02, atol=0.02)
    assert cudnn.enabled


@pytest.mark.parametrize(
    "code",
    [
        "t.relu().to_sparse().to_dense()",
        "(t.to_sparse() + t.T.to_sparse()).coalesce().values()",
        "t.to_sparse().mul_(2).to_dense()",
        "t.relu().to_sparse_csr() @ t",
        "torch.quantize_per_tensor(t, 0.5, 0, torch.qint8).dequantize()",
        "torch.quantize_per_channel(t, t[0].abs(), t[0].long() * 0, 0, torch.qint8).int_repr()",
        "torch.nested.nested_tensor([t, t[:2]]).relu().to_padded_tensor(7)",
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sparse_quantised_and_nested_tensors_give_the_cpus_values(torch, code):
    data = torch.arange(-5.5, 10).view(4, 4)
    found, expected = (eval(code, {"torch": torch, "t": each}) for each in (data.cuda(), data))
    assert found.is_cuda and torch.equal(found.cpu(), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_encoder_takes_a_padding_mask(torch):
    encoder = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    tokens, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[3], [5]])
    with torch.no_grad():
        expected = encoder(tokens, src_key_padding_mask=padding)
        found = encoder.cuda()(tokens.cuda(), src_key_padding_mask=padding.cuda())
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-2, atol=1e-2)


def test_a_transform_is_captured_once_it_has_a_plan(torch):
    def step(t):
        return torch.fft.irfft2(torch.fft.rfft2(t) * 2) + torch.fft.fft(t, dim=0).abs()

    static, data = torch.zeros(6, 10, device="cuda"), torch.randn(6, 10)
    with cgi.capture(lambda: step(static), warmup=1, mode="global") as graph:
        static.copy_(data)
        graph.replay()
        torch.testing.assert_close(graph.output.cpu(), step(data), rtol=1e-4, atol=1e-4)
    with pytest.raises(cgi.CaptureError, match="has had no warm-up"):
        cgi.capture(lambda: torch.fft.rfft(static.view(-1)[:59]), mode="global")


def test_threads_allocate_free_and_read_statistics_at_once():
    pytest.importorskip("torch")
    printed = run_python("""
        import concurrent.futures, faulthandler, torch
        faulthandler.dump_traceback_later(120, exit=True)
        torch.cuda.init()
        sys.setswitchinterval(1e-5)

        def work(number):
            for _ in range(10):
                cycle = [torch.rand(1 << 18, device="cuda") * 0 + number for _ in range(4)]
                cycle += [cycle, torch.ones(4).pin_memory(), torch.cuda.memory_allocated(), torch.cuda.empty_cache()]
            return (cycle[0].view(512, 512)[:2] @ torch.ones(512, 1, device="cuda"))[0].item()

        print(*concurrent.futures.ThreadPoolExecutor(3).map(work, range(3)))
    """)
    assert printed.split() == ["0.0", "512.0", "1024.0"]


@pytest.mark.emulator
@pytest.mark.parametrize(
    "call",
    [
        "aten.max_pool2d_with_indices_backward(image, image, 1, 1, 0, 1, False, at.view(1, 1, 2, 2))",
        "aten.adaptive_max_pool3d_backward(image[None], image[None], at.view(1, 1, 1, 2, 2))",
        "aten.embedding_dense_backward(table, at, 4, -1, True)",
        "F.embedding_bag(at[None], table, mode='max')",
        "F.embedding_bag(at * 0, table, at - at[0], mode='sum')",
        "aten._ctc_loss(table[:, None], at[None, 2:], [4], [2])",
        "torch.sparse_coo_tensor(at[None], table[0], (4,), check_invariants=False).to_dense()",
        "torch.segment_reduce(table, 'sum', lengths=at, unsafe=True)",
        "table[at]",
        "[(r := F.max_pool2d(image.requires_grad_(), 2, return_indices=True))[1].data.fill_(1 << 40), r[0].backward()]",
        "table.scatter(0, at[None], 1)",
        "F.nll_loss(table, at)",
    ],
)
def test_a_bad_index_is_a_fault_of_the_device(torch, call):
    from cudagraph_inspector.emulator import contexts

    names = {"torch": torch, "aten": torch.ops.aten, "F": torch.nn.functional}
    names["at"] = torch.tensor([0, 0, 0, 1 << 40], device="cuda")
    names |= {"image": torch.ones(1, 1, 2, 2, device="cuda"), "table": torch.ones(4, 4, device="cuda")}
    try:
        with pytest.raises(RuntimeError, match="illegal memory access|device-side assert"):
            eval(call, names)
            torch.cuda.synchronize()
    finally:
        # No GPU recovers from this, and a process for each would take a minute.
        contexts.primary(0).fault = None
        ctypes.CDLL(None).cudaGetLastError()


@pytest.mark.emulator
def test_what_is_out_of_reach_names_the_emulated_device(torch):
    square = torch.eye(4, device="cuda")
    for attempt, words in [
        (lambda: cgi.capture(lambda: torch.linalg.ldl_factor_ex(square)), "linalg.* inside a graph"),
        (lambda: cgi.capture(lambda: torch.geqrf(square)), "geqrf"),
        (lambda: torch.cuda.Event(interprocess=True).ipc_handle(), "sharing between processes"),
        (lambda: importlib.import_module("torch.distributed._symmetric_memory").empty(4, device="cuda"), "symmetric"),
        (lambda: torch.ones(1, device="cuda:1"), "--devices N"),
    ]:
        with pytest.raises(RuntimeError, match=words) as raised:
            attempt()
        assert "emulated device" in str(raised.value)


@pytest.mark.emulator
def test_the_manuals_stand_in_for_an_extension_is_captured(nb, torch):
    manual = (Path(__file__).parents[2] / "docs" / "emulator.md").read_text()
    with mock.patch.dict(sys.modules):
        nb.run(next(block for block in manual.split("```") if "flash_attn_func" in block).removeprefix("python"))
        nb.run("from flash_attn import flash_attn_func\nq = torch.zeros(1, 8, 2, 16, device='cuda').half()")
    graph = nb.capture("y = flash_attn_func(q, q, q, causal=True)")
    nb["q"].copy_(data := torch.randn(1, 8, 2, 16).half())
    graph.replay()
    scores = torch.einsum("bqhd,bkhd->bhqk", data.float(), data.float()) / 4 + torch.full((8, 8), -torch.inf).triu(1)
    expected = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), data.float())
    torch.testing.assert_close(nb["y"].float().cpu(), expected, rtol=0.01, atol=0.01)
