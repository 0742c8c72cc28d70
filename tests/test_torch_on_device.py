"""torch meets the device that it would meet on a GPU. All but the marked tests run there too."""

import pytest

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
