"""torch meets the device that it would meet on a GPU. All but the marked tests run there too."""

import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.memory.pointers import pointers_in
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
            print("set-up" if "on first use" in str(error) else error)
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
