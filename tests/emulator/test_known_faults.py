"""Graphs go wrong here as they did on a GPU. No code of the inspector takes part.

The faults, and the answers that a GPU gave, are from the page "Numerical Errors" of NVIDIA's "CUDA Graph Best Practice
for PyTorch" (CC BY 4.0). Its two races are left out, since timing decides them; so is its dead CPU tensor, whose
garbage is the heap's.
"""

import pytest

pytestmark = pytest.mark.libraries


@pytest.fixture
def graphed(torch):
    def graphed(function, **options):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, **options):
            output = function()
        return graph, output

    return graphed


@pytest.fixture
def number(torch):
    return lambda value, **options: torch.full((1,), value, device="cuda", **options)


@pytest.fixture
def six_rounds(graphed):
    """Three eager rounds of `body(round)`, and three replays of the fourth."""

    def six_rounds(body, before=lambda index: None, after=lambda result: result.item()):
        seen = []
        for index in range(6):
            before(index)
            if index <= 3:
                graph, result = graphed(lambda: body(3)) if index == 3 else (None, body(index))
            if graph:
                graph.replay()
            seen.append(after(result))
        return seen

    return six_rounds


def test_a_branch_is_frozen(six_rounds, number):
    a, b = number(1), number(1)
    assert six_rounds(lambda index: a * (a - b if index % 2 else a + b)) == [2, 0, 2, 0, 0, 0]


def test_code_that_acts_otherwise_in_a_capture(torch, six_rounds, number):
    given = number(0)

    def body(index):
        return given * (-1 if torch.cuda.is_current_stream_capturing() else 1)

    assert six_rounds(body, before=given.fill_) == [0, 1, 2, -3, -4, -5]


def test_a_scalar_is_frozen(torch, six_rounds, number):
    base = number(2)
    assert six_rounds(lambda index: torch.float_power(base, index)) == [1, 2, 4, 8, 8, 8]


def test_host_state_stops_moving(six_rounds, number):
    calls, one = [], number(1)

    def body(index):
        calls.append(index)
        return one.clone()

    assert six_rounds(body, after=lambda result: result.item() * (-1) ** (len(calls) + 1)) == [1, -1, 1, -1, -1, -1]


def test_a_rebound_input_is_not_seen(graphed, number):
    rate = first = number(1)
    graph, out = graphed(lambda: rate * 1)
    for value in (2, 3):
        rate = first * value
        graph.replay()
        assert out.item() == 1


def test_autocasts_cached_weight_goes_stale(torch, graphed):
    weight, x = torch.ones(1, 1, device="cuda", requires_grad=True), torch.ones(1, 1, device="cuda")
    with torch.autocast("cuda"):
        x @ weight
        graph, out = graphed(lambda: x @ weight)
    weight.detach().fill_(2)
    graph.replay()
    assert out.item() == 1


def test_a_shape_is_frozen(torch, graphed):
    x = torch.ones(8, device="cuda")
    graph, out = graphed(lambda: x[:4] * 2)
    x.fill_(3)
    graph.replay()
    assert out.tolist() == [6] * 4


def test_a_dead_input_gives_its_successors_values(torch, graphed):
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = [torch.ones(4, device="cuda")]
        graph, out = graphed(lambda: inputs[0] * 2)
        inputs.clear()
        successor = torch.randn(4, device="cuda")
        graph.replay()
        assert out.tolist() == (successor * 2).tolist()


def test_collected_outputs_are_all_the_last(graphed, number):
    x, collected = number(0.0), []
    graph, out = graphed(lambda: x.square() + 1)
    for value in range(3):
        x.fill_(value)
        graph.replay()
        collected.append(out)
    assert [each.item() for each in collected] == [5, 5, 5]


def test_work_on_the_default_stream_is_missing(torch, graphed, number):
    x = number(3)

    def body():
        hidden = x + 1
        with torch.cuda.stream(torch.cuda.default_stream()):
            return hidden * 2

    graph, out = graphed(body)
    seen = {(x.fill_(value), graph.replay(), out.item())[2] for value in (4, 5, 6)}
    assert len(seen) == 1 and not seen & {10, 12, 14}


def test_only_the_outer_hook_of_a_graphed_module_fires(torch):
    layers = torch.nn.Embedding(8, 8), torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
    ids, fired = torch.arange(4, device="cuda"), []
    model = torch.cuda.make_graphed_callables(torch.nn.Sequential(*layers).cuda(), (ids,))
    for module in model.modules():
        module.register_forward_hook(lambda module, given, output: fired.append(module))
    model(ids)
    assert fired == [model]


def test_a_shared_pool_overwrites_the_other_graphs_output(graphed, number):
    one, two = number(1.0), number(2.0)
    first, eight = graphed(lambda: one * 3 + 5)
    second, four = graphed(lambda: two**2, pool=first.pool())
    second.replay()
    first.replay()
    assert (eight.item(), four.item()) == (8, 3)


def test_graphed_callables_out_of_order_get_wrong_gradients(torch, number):
    inputs = [number(value, requires_grad=True) for value in (1.0, 2.0, 3.0)]
    functions = torch.cuda.make_graphed_callables((lambda x: x**2 + 2 * x + 1,) * 3, tuple((x,) for x in inputs))
    first, second = functions[0](inputs[0]), functions[1](inputs[1])
    first.backward()
    third = functions[2](inputs[2])
    second.backward()
    third.backward()
    assert [x.grad.item() for x in inputs] == [6, 3, 8]
